"""Three real little jobs. They load a SQLite warehouse, and report through the library as any job would."""

import csv
import sqlite3
from contextlib import closing, suppress
from decimal import Decimal, InvalidOperation

from etl_ledger.producer.ledger import Ledger

NAMES = ("load_products", "load_orders", "load_shipments")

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


def _order_errors(order: dict[str, str], skus: set[str]) -> list[dict[str, str]]:
    errors = []
    if order["sku"] not in skus:
        errors.append({"code": "UNKNOWN_PRODUCT", "field": "sku", "message": "no product has this SKU"})
    try:
        if Decimal(order["amount"]) <= 0:
            errors.append({"code": "NOT_POSITIVE", "field": "amount", "message": "must be above zero"})
    except InvalidOperation:
        errors.append({"code": "NOT_A_NUMBER", "field": "amount", "message": "write it as 12.90"})
    return errors


def load_orders(ledger: Ledger, warehouse: sqlite3.Connection, day: str) -> None:
    """It withholds the bad rows and loads the rest."""
    with ledger.run("load_orders", batch_id=day, owner="sales", checked_dataset="ods.orders") as run:
        orders, good = list(csv.DictReader(_orders_file(day))), []
        skus = {sku for (sku,) in warehouse.execute("SELECT sku FROM products")}
        with run.step("validate") as step:
            for line, order in enumerate(orders, 2):
                if errors := _order_errors(order, skus):
                    step.reject(
                        order,
                        key=["order_id"],
                        errors=errors,
                        dataset="ods.orders",
                        source="orders.csv",
                        source_position=line,
                    )
                else:
                    good.append(order)
        with run.step("load"), warehouse:
            warehouse.executemany("INSERT INTO orders VALUES (:order_id, :sku, :amount, :ordered_on)", good)
        run.count(read=len(orders), written=len(good))


def load_shipments(ledger: Ledger, warehouse: sqlite3.Connection, day: str) -> None:
    """It dies on a constraint, since two shipments have one tracking number. With no retry, it pages at once."""
    with ledger.run("load_shipments", batch_id=day, owner="logistics", retry_grace_seconds=0) as run:
        shipments = [{"tracking_no": f"TR{n % 59:05}", "order_id": str(1000 + n), "carrier": "post"} for n in range(60)]
        orders = {order_id for (order_id,) in warehouse.execute("SELECT order_id FROM orders")}
        run.count(read=len(shipments), written=0)
        with run.step("match_orders") as step:
            for shipment in shipments:
                if shipment["order_id"] not in orders:
                    step.reject(
                        shipment,
                        key=["tracking_no"],
                        dataset="ods.shipments",
                        source="carrier feed",
                        code="UNKNOWN_ORDER",
                        field="order_id",
                        message="this order was not loaded",
                    )
        matched = [shipment for shipment in shipments if shipment["order_id"] in orders]
        with run.step("load"), warehouse:
            warehouse.executemany("INSERT INTO shipments VALUES (:tracking_no, :order_id, :carrier)", matched)
        run.count(written=len(matched))


def run_all(ledger: Ledger, day: str) -> None:
    with closing(sqlite3.connect(":memory:")) as warehouse:
        warehouse.executescript(_WAREHOUSE)
        load_products(ledger, warehouse, day)
        load_orders(ledger, warehouse, day)
        with suppress(sqlite3.IntegrityError):
            load_shipments(ledger, warehouse, day)
