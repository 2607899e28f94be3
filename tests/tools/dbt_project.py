"""A small dbt project on the table raw.orders, which the tests fill and change."""

import json

from sqlalchemy import make_url

FILES = {
    "dbt_project.yml": "{name: shop, profile: shop, flags: {send_anonymous_usage_stats: false}}",
    "models/orders.sql": "{{ config(materialized='table') }} select * from {{ source('raw', 'orders') }}",
    "models/large_orders.sql": "select * from {{ ref('orders') }} where amount > 10",
    "models/slow.sql": """
        {{ config(materialized='table', enabled=var('slow', false)) }}
        select 1 as one from pg_sleep(120), {{ ref('orders') }}""",
    "models/schema.yml": """
sources:
  - name: raw
    config:
      loaded_at_field: loaded_at
      freshness: {warn_after: {count: 1, period: hour}, error_after: {count: 24, period: hour}}
    tables: [{name: orders}]
models:
  - name: orders
    columns:
      - {name: order_id, data_tests: [unique, not_null]}
      - {name: customer, data_tests: [not_null]}
      - name: status
        data_tests:
          - accepted_values: {arguments: {values: [new, paid]}, config: {severity: warn}}
  - name: large_orders
    columns:
      - name: email
        data_tests:
          - unique: {config: {severity: warn}}
""",
    "tests/no_refunds.sql": "select amount, email, note, loaded_at from {{ ref('orders') }} where amount < 0",
}


def write_project(folder, output):
    """`output` is the profile's target, which is not the default one."""
    profile = {"shop": {"target": "none", "outputs": {"none": {"type": "none"}, "prod": output}}}
    for name, text in (FILES | {"profiles.yml": json.dumps(profile)}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def postgres_output(url):
    url = make_url(url)
    given = {"host": url.host, "port": url.port, "user": url.username, "password": url.password or ""}
    return {"type": "postgres", **given, "dbname": url.database, "schema": "shop", "threads": 2}
