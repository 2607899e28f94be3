models:
  - name: orders
    columns:
      - name: order_id
        data_tests:
          - not_null
          - unique:
              config: {severity: warn}
      - name: amount
        data_tests: [not_null]
