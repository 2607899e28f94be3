"""A failure skips only what depends on it, and a rerun of the batch does only what has not succeeded."""

from sandbox import sandbox, sql
from sqlalchemy import text

from etl_ledger import Ledger
from etl_ledger.load import BatchFailed, Task, drive, load_rows

TABLES = ("CREATE TABLE products (id INTEGER)", "CREATE TABLE totals (amount INTEGER)")  # orders is missing

with sandbox(*TABLES) as engine:

    def products(run):
        load_rows(run, engine, "products", [{"id": 1}])

    def orders(run):
        load_rows(run, engine, "orders", [{"amount": 20}, {"amount": 22}])

    def totals(run):
        load_rows(run, engine, "totals", text("SELECT sum(amount) AS amount FROM orders"))

    def nightly():
        tasks = [
            Task("example_orders", orders),
            Task("example_totals", totals, after="example_orders"),
            Task("example_products", products),  # on PostgreSQL, this could be Procedure("load_products")
        ]
        try:
            with Ledger().run("example_driver", batch_id="2026-12-31") as run:
                statuses = drive(run, engine, tasks)
        except BatchFailed as error:
            statuses = error.statuses
        print(run.status, statuses)
        return list(statuses.values())

    assert nightly() == ["FAILED", "BLOCKED", "SUCCEEDED"]
    sql(engine, "CREATE TABLE orders (amount INTEGER)")
    assert nightly() == ["SUCCEEDED", "SUCCEEDED", "DONE"]
    assert nightly() == ["DONE", "DONE", "DONE"]
