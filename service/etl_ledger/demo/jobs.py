"""Three real little jobs, and a repair. They load a SQLite warehouse, and use the library as any job would."""

import csv
import re
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

from etl_ledger.load import check, load_rows
from etl_ledger.producer.ledger import Ledger

NAMES = ("load_products", "load_orders", "load_shipments")
ORDERS = "ods.orders"

_WAREHOUSE = """
CREATE TABLE products (sku TEXT PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE orders (order_id TEXT PRIMARY KEY, sku TEXT NOT NULL, amount TEXT NOT NULL, ordered_on TEXT);
CREATE TABLE shipments (tracking_no TEXT PRIMARY KEY, order_id TEXT NOT NULL, carrier TEXT);
"""


def _orders_file(day: str) -> list[str]:
    lines = [f"{1000 + n},SKU-{n % 40:03},{12 + n * 7 % 180}.50,{day}" for n in range(200)]
    lines[17] = f"1017,SKU-017,-42.00,{day}"
    lines[42] = f"1042,SKU-999,18.50,{day}"
    lines[77] = f'1077,SKU-037,"12,90",{day}'
    lines[131] = f"1131,sku 11,0,{day}"
    return ["order_id,sku,amount,ordered_on", *lines]


def load_products(ledger: Ledger, warehouse: sqlite3.Connection, day: str) -> None:
    """A clean run."""
    with ledger.run("load_products", batch_id=day, owner="sales") as run:
        products = [(f"SKU-{n:03}", f"Product {n}") for n in range(40)]
        with run.step("load"), warehouse:
            warehouse.executemany("INSERT INTO products VALUES (?, ?)", products)
        run.count(read=len(products), written=len(products))


def _order_rules(warehouse: sqlite3.Connection) -> dict[tuple[str, str, str], Callable[[Any], Any]]:
    """Each error's code, field and message, and the test that an order must pass."""
    skus = {sku for (sku,) in warehouse.execute("SELECT sku FROM products")}

    def amount(order: dict[str, Any]) -> Decimal | None:
        return Decimal(order["amount"]) if re.fullmatch(r"-?\d+(\.\d+)?", order["amount"] or "") else None

    return {
        ("UNKNOWN_PRODUCT", "sku", "no product has this SKU"): lambda order: order["sku"] in skus,
        ("NOT_A_NUMBER", "amount", "write it as 12.90"): lambda order: amount(order) is not None,
        ("NOT_POSITIVE", "amount", "must be above zero"): lambda order: (value := amount(order)) is None or value > 0,
    }


def load_orders(ledger: Ledger, warehouse: sqlite3.Connection, day: str) -> None:
    """It withholds the bad rows and loads the rest."""
    with ledger.run("load_orders", batch_id=day, owner="sales", checked_dataset=ORDERS) as run:
        orders, good = list(csv.DictReader(_orders_file(day))), []
        rules = _order_rules(warehouse)
        with run.step("validate") as step:
            for line, order in enumerate(orders, 2):
                if errors := [error for error, passes in rules.items() if not passes(order)]:
                    step.reject(
                        order,
                        key=["order_id"],
                        errors=errors,
                        dataset=ORDERS,
                        source="orders.csv",
                        source_position=line,
                    )
                else:
                    good.append(order)
        with run.step("load"), warehouse:
            warehouse.executemany("INSERT INTO orders VALUES (:order_id, :sku, :amount, :ordered_on)", good)
        run.count(read=len(orders), written=len(good))


def repair_orders(ledger: Ledger, path: Path) -> str:
    """It loads the orders that have been sent back, under the same rules. Gives the run's id."""
    with closing(sqlite3.connect(path)) as warehouse:
        rules = _order_rules(warehouse)
    checks = [check(passes, code, field=field, message=message) for (code, field, message), passes in rules.items()]
    with ledger.repair("load_orders", dataset=ORDERS) as run:
        load_rows(run, f"sqlite:///{path}", "orders", run.rows(), checks=checks, step="load")
    return run.run_id


def loaded_order(path: Path, order_id: str) -> tuple[Any, ...] | None:
    with closing(sqlite3.connect(path)) as warehouse:
        row: tuple[Any, ...] | None = warehouse.execute(
            "SELECT * FROM orders WHERE order_id = ?", [order_id]
        ).fetchone()
    return row


def load_shipments(ledger: Ledger, warehouse: sqlite3.Connection, day: str) -> None:
    """It dies on a constraint, since two shipments have one tracking number. With no retry, it pages at once."""
    with ledger.run("load_shipments", batch_id=day, owner="logistics", retry_grace_seconds=0) as run:
        shipments = [{"tracking_no": f"TR{n % 59:05}", "order_id": str(1000 + n), "carrier": "post"} for n in range(60)]
        orders = {order_id for (order_id,) in warehouse.execute("SELECT order_id FROM orders")}
        labels: dict[str, Any] = {"key": ["tracking_no"], "dataset": "ods.shipments", "source": "carrier feed"}
        run.count(read=len(shipments), written=0)
        with run.step("match_orders") as step:
            for shipment in shipments:
                if shipment["order_id"] not in orders:
                    step.reject(shipment, errors=[("UNKNOWN_ORDER", "order_id", "this order was not loaded")], **labels)
        matched = [shipment for shipment in shipments if shipment["order_id"] in orders]
        with run.step("load") as step, warehouse:
            for shipment in matched:
                try:
                    warehouse.execute("INSERT INTO shipments VALUES (:tracking_no, :order_id, :carrier)", shipment)
                except sqlite3.IntegrityError:
                    error = ("DUPLICATE_KEY", "tracking_no", "another shipment has this number")
                    step.reject(shipment, errors=[error], **labels)
                    raise
        run.count(written=len(matched))


def run_all(ledger: Ledger, path: Path, day: str) -> None:
    with closing(sqlite3.connect(path)) as warehouse:
        warehouse.executescript(_WAREHOUSE)
        load_products(ledger, warehouse, day)
        load_orders(ledger, warehouse, day)
        with suppress(sqlite3.IntegrityError):
            load_shipments(ledger, warehouse, day)
