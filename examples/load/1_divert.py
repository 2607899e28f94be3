"""Rows that the database refuses become rejects, and the rest load. One that is mended is then resolved."""

from sandbox import sandbox, show

from etl_ledger import Ledger
from etl_ledger.load import load_rows

TABLES = (
    "CREATE TABLE customers (id INTEGER PRIMARY KEY)",
    "INSERT INTO customers VALUES (1), (2)",
    """CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL REFERENCES customers,
                            amount NUMERIC CONSTRAINT positive CHECK (amount > 0))""",
)
ORDERS = [
    {"id": 1, "customer_id": 1, "amount": 20},
    {"id": 2, "customer_id": 9, "amount": 35},  # no such customer
    {"id": 3, "customer_id": None, "amount": 10},  # no customer
    {"id": 4, "customer_id": 2, "amount": -5},  # breaks the check
    {"id": 1, "customer_id": 2, "amount": 70},  # the id is taken
    {"id": 5, "customer_id": 2, "amount": 15},
]

with sandbox(*TABLES) as engine:
    with Ledger().run("example_divert") as run:
        loaded = load_rows(run, engine, "orders", ORDERS)
    print(loaded)
    assert (loaded.written, loaded.rejected) == (2, 4)

    with Ledger().run("example_divert") as run:
        loaded = load_rows(run, engine, "orders", [{"id": 4, "customer_id": 2, "amount": 5}])
    print(loaded)
    assert loaded.resolved == 1
    assert show(engine, "SELECT * FROM orders") == [(1, 1, 20), (4, 2, 5), (5, 2, 15)]
