apiVersion: v2
name: etl-ledger
description: One rejects table, one control table and one set of alerts for every ETL job.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
