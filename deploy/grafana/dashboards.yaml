apiVersion: 1
providers:
  - name: etl-ledger
    folder: etl-ledger
    type: file
    options:
      path: /provisioning/boards
