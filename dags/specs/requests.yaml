# Check these with: ferry lint dags/specs --jobs jobs
sequences:
  copy-tables:
    request: true
    args:
      required:
        - name: tables
          desc: The tables to copy, one on each line.
      optional:
        - name: source_conn_id
          desc: The connection to read from.
          default: shop
        - name: destination_conn_id
          desc: The connection to write to. Tables of the same names are replaced.
          default: warehouse
        - name: allow_empty
          desc: With no, a table that has no rows fails and its copy stays as it was.
          choices: [yes, no]
          default: yes
        - name: visible_rows_only
          desc: With yes, a table is copied although row-level security may hide some of its rows.
          choices: [yes, no]
          default: no
    nodes:
      children:  # The rows of a listed table stay out of the copy of one that it inherits from.
        category: job
        type: noop
        args:
          - expected: tables
        sets:
          - arg: tables
            as: exclude_children
      copy:
        category: sequence
        type: copy-and-check  # in tables.yaml
        each:
          - tables:table
        parallel: 2
        retry: 1
        retryWait: 10s
        args:
          - expected: source_conn_id
          - expected: destination_conn_id
          - expected: allow_empty
          - expected: visible_rows_only
          - expected: exclude_children
        deps: [children]
      report:
        category: job
        type: table/report
        deps: [copy]

  nightly-copy:
    request: true
    schedule: "30 2 * * *"
    args:
      optional:
        - name: names
          desc: The tables to copy, with commas between them.
          default: customers, orders
      static:
        - name: allow_empty
          default: no
    nodes:
      split:
        category: job
        type: list/split
        args:
          - expected: text
            given: names
        sets:
          - arg: items
            as: tables
      all:
        category: sequence
        type: copy-tables
        args:
          - expected: tables
          - expected: allow_empty
        deps: [split]
