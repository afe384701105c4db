sequences:
  copy-and-check:
    args:
      required:
        - name: table
        - name: source_conn_id
        - name: destination_conn_id
        - name: allow_empty
      static:
        - name: strategy
          default: replace
    nodes:
      copy:
        category: job
        type: table/copy
        args:
          - expected: table
          - expected: source_conn_id
          - expected: destination_conn_id
          - expected: strategy
      check:
        category: conditional
        if: allow_empty
        eq:
          yes: noop
          no: require-rows
        args:
          - expected: table
        deps: [copy]

  require-rows:
    args:
      required:
        - name: table
    nodes:
      require-rows:
        category: job
        type: table/require-rows
        args:
          - expected: table
