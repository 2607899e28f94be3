"""`etl-ledger dbt`: run dbt, and report what that one invocation did."""
