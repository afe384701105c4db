sequences:
  copy-and-check:
    args:
      required:
        - name: table
        - name: source_conn_id
        - name: destination_conn_id
        - name: allow_empty
        - name: visible_rows_only
        - name: exclude_children
      static:
        - name: strategy
          default: replace
    nodes:
      copy:  # The job checks while it copies. A separate check would be too early or too late.
        category: job
        type: table/copy
        args:
          - expected: table
          - expected: source_conn_id
          - expected: destination_conn_id
          - expected: strategy
          - expected: allow_empty
          - expected: visible_rows_only
          - expected: exclude_children
