"""Jobs that validate orders. tests/tools/test_validators.py runs them in the validators' environment."""

import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import pandas
import polars

from etl_ledger import Ledger, validators

ORDERS = {
    "order_id": [1, 2, 3, 4, 5, 6],
    "amount": [5.0, -1.0, None, 7.0, 8.0, 9.0],
    "quantity": ["1", "2", "3", "x", "-4", "10"],
    "low": [1, 5, 1, 1, 1, 1],
    "high": [2, 2, 2, 2, 2, 2],
}
FRAMES = {
    "pandas": lambda: pandas.DataFrame(ORDERS),
    "repeated": lambda: pandas.DataFrame(ORDERS, index=[0, 0, 0, 1, 1, 1]),
    "named": lambda: pandas.DataFrame(ORDERS).set_index("order_id"),
    "levels": lambda: pandas.DataFrame(ORDERS).assign(shop="a").set_index(["shop", "order_id"]),
    "polars": lambda: polars.DataFrame(ORDERS),
}


def run_recipe(batch_id, **variables):
    """The batch tells the recipe's runs apart."""
    os.environ["ETL_LEDGER_BATCH_ID"] = batch_id
    exec(Path("recipe.py").read_text(), variables)
    return variables


def _bad_then_mended(variables, jobs=(("mended", [3]), ("clean", []))):
    """The recipe twice for each job: with the orders 2 and 3 bad, and then with those that the job lists."""
    for job, still_bad in jobs:
        text = re.sub(r'run\("\w+"', f'run("{job}"', Path("recipe.py").read_text())
        for bad in ([2, 3], still_bad):
            orders = pandas.DataFrame({"order_id": [1, 2, 3], "quantity": 1, "low": 1, "high": 2})
            exec(text, variables(orders.assign(amount=[-1.0 if id_ in bad else 1.0 for id_ in orders.order_id])))


def _schema(kind, **more):
    if kind == "polars":
        import pandera.polars as pa

        ordered = pa.Check(lambda data: data.lazyframe.select(polars.col("low") < polars.col("high")), name="ordered")
    else:
        import pandera.pandas as pa

        ordered = pa.Check(lambda frame: frame.low < frame.high, name="ordered")
    columns = {"amount": pa.Column(float, pa.Check.gt(0))}
    return pa.DataFrameSchema(columns | {name: make(pa) for name, make in more.items()}, checks=ordered)


def _quantity(pa):
    return pa.Column(int, pa.Check.isin(range(1, 11), n_failure_cases=1, error="quantity_range"), coerce=True)


def _error_of(schema, frame, lazy=True):
    try:
        schema.validate(frame, lazy=lazy)
    except Exception as error:
        return error


def pandera():
    from pandera.errors import SchemaErrors

    _bad_then_mended(lambda orders: {"orders": orders, "schema": _schema("pandas")})
    cases = {}
    for kind, make in FRAMES.items():
        good = run_recipe(kind, orders=make(), schema=_schema(kind, quantity=_quantity))["good"]
        assert list(good["quantity"]) == [1, 10]

        none = run_recipe(f"{kind} all bad", orders=make()[1:5], schema=_schema(kind, quantity=_quantity))["good"]
        assert none.shape == (0, good.shape[1])

        error = _error_of(_schema(kind), make())
        for job, frame, failures in [
            ("error", make(), error),
            ("table", make(), error.failure_cases),
            ("alone", error, None),
            ("eager", make(), _error_of(_schema(kind), make(), lazy=False)),
        ]:
            with Ledger().run(job, batch_id=kind, checked_dataset="ods.orders") as run:
                run.reject_frame(frame, failures=failures, key="order_id", dataset="ods.orders")

        wrong = _schema(kind, quantity=_quantity, gone=lambda pa: pa.Column(int))
        with suppress(SchemaErrors):
            run_recipe(f"{kind} with no column", orders=make(), schema=wrong)
        tables = {"rows": error.failure_cases, "schema": _error_of(wrong, make()).failure_cases}
        cases[kind] = {
            name: table.to_dicts() if kind == "polars" else json.loads(table.to_json(orient="split"))
            for name, table in tables.items()
        }
    Path("recorded.json").write_text(json.dumps(cases) + "\n")

    import pandera.pandas as pa

    levels = pa.MultiIndex([pa.Index(int, pa.Check.lt(6), name="order_id"), pa.Index(float, name="weight")])
    orders = pandas.DataFrame(ORDERS).assign(weight=0.5).set_index(["order_id", "weight"])
    schema = pa.DataFrameSchema(_schema("pandas").columns, index=levels)
    assert list(run_recipe("index", orders=orders, schema=schema)["good"]["quantity"]) == ["1", "x", "-4"]

    import pandera.polars as pa

    class Order(pa.DataFrameModel):
        amount: float = pa.Field(gt=0)
        quantity: int = pa.Field(coerce=True)
        low: str = pa.Field(isin=["1"], coerce=True)

        class Config:
            drop_invalid_rows = True

    with Ledger().run("model", batch_id="lazy", redact="quantity") as run:
        good = validators.valid_rows(run, Order, polars.LazyFrame(ORDERS), key="order_id")
    assert list(good["order_id"]) == [1, 5, 6]


def great_expectations():
    import sqlite3

    import great_expectations as gx
    from great_expectations import expectations as expect

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    orders = pandas.DataFrame(ORDERS)
    in_memory = context.data_sources.add_pandas("memory").add_dataframe_asset("orders")
    in_memory = in_memory.add_batch_definition_whole_dataframe("all")
    with sqlite3.connect("orders.db") as connection:
        orders.to_sql("orders", connection, index=False)
    table = context.data_sources.add_sqlite("db", connection_string="sqlite:///orders.db")
    table = table.add_table_asset("orders", table_name="orders").add_batch_definition_whole_table("all")

    def suite(*more, severity="critical"):
        usual = [
            expect.ExpectColumnValuesToBeBetween(column="amount", min_value=0, severity=severity),
            expect.ExpectColumnValuesToNotBeNull(column="amount", mostly=0.5),
            expect.ExpectColumnPairValuesAToBeGreaterThanB(column_A="high", column_B="low", severity=severity),
        ]
        return gx.ExpectationSuite("orders", expectations=[*usual, *more])

    def of_frame(name, frame, expectations):
        return run_recipe(name, orders=frame, batch=in_memory.get_batch({"dataframe": frame}), suite=expectations)

    def with_warnings(frame):
        return {"orders": frame, "batch": in_memory.get_batch({"dataframe": frame}), "suite": suite(severity="warning")}

    _bad_then_mended(with_warnings)
    many = pandas.DataFrame({"order_id": range(300), "amount": -1.0, "low": 1, "high": 2})
    query = expect.UnexpectedRowsExpectation(unexpected_rows_query="SELECT * FROM {batch} WHERE quantity = 'x'")
    of_frame("pandas", orders, suite())
    of_frame("repeated", FRAMES["repeated"](), suite())
    of_frame("many", many, suite())
    of_frame("many repeated", many.set_axis([0] * 300), suite())
    of_frame("warning", orders, suite(severity="warning"))
    broken = suite(expect.ExpectColumnValuesToNotBeNull(column="gone", severity="info"), severity="warning")
    results = {
        "broken": of_frame("broken", orders, broken)["result"],
        "table": run_recipe("table", orders=None, batch=table.get_batch(), suite=suite(query))["result"],
    }
    Path("recorded.json").write_text(json.dumps({name: one.to_json_dict() for name, one in results.items()}) + "\n")

    definition = gx.ValidationDefinition(name="orders", data=table, suite=context.suites.add(suite()))
    definitions = [context.validation_definitions.add(definition)]
    checkpoint = gx.Checkpoint(name="orders", validation_definitions=definitions, result_format=validators.WITH_ROWS)
    with Ledger().run("check_orders", batch_id="checkpoint") as run:
        validators.report_expectations(run, context.checkpoints.add(checkpoint).run(), key="order_id")


def dlt():
    import dlt
    import duckdb
    import pydantic
    from dlt.common.destination.exceptions import DestinationHasFailedJobs, DestinationTerminalException
    from dlt.pipeline.exceptions import PipelineStepFailed

    class Order(pydantic.BaseModel):
        order_id: int
        amount: float = pydantic.Field(gt=0)
        quantity: int

    listed = [row | {"lines": [{"n": 1}, {"n": 2}]} for row in polars.DataFrame(ORDERS).to_dicts()]

    def load(name, pipeline, resource):
        run_recipe(name, pipeline=pipeline, orders=resource, Order=Order)

    @dlt.resource(primary_key="order_id")
    def orders(cursor=dlt.sources.incremental("order_id")):  # noqa: B008
        yield listed

    warehouse = dlt.pipeline("shop", destination=dlt.destinations.duckdb("warehouse.duckdb"), dataset_name="ods")
    load("first", warehouse, orders)
    load("again", warehouse, orders)
    with duckdb.connect("warehouse.duckdb") as connection:
        assert connection.sql("SELECT order_id FROM ods.orders ORDER BY 1").fetchall() == [(1,), (5,), (6,)]
    odd = [{"order_id": 7, "amount": 1.0, "quantity": "1", "new": 1}, {"order_id": 8, "amount": 1.0, "quantity": "1"}]
    load("contract", warehouse, dlt.resource(odd, name="orders", schema_contract={"columns": "discard_row"}))

    other = dlt.pipeline("other", destination=dlt.destinations.duckdb("other.duckdb"), dataset_name="ods")

    def whole(frame):
        @dlt.resource
        def every():
            yield frame.to_dict("records")

        return {"pipeline": other, "Order": Order, "orders": every}

    def only_new(frame):
        @dlt.resource
        def new(cursor=dlt.sources.incremental("order_id", initial_value=0)):  # noqa: B008
            yield [row for row in frame.to_dict("records") if not cursor.start_value]

        return whole(frame) | {"orders": new}

    _bad_then_mended(whole)
    _bad_then_mended(only_new, [("cursor", [2, 3])])

    faults, taken = [OSError("it is down")], []

    @dlt.destination(batch_size=10)
    def flaky(items, table):
        if faults:
            raise faults[0]
        taken.extend(item["order_id"] for item in items)

    dlt.config["load.raise_on_max_retries"] = 1
    dlt.config["load.raise_on_failed_jobs"] = False
    pipeline = dlt.pipeline("flaky", destination=flaky)
    with suppress(PipelineStepFailed):
        load("down", pipeline, dlt.resource(listed, name="orders"))
    faults.clear()
    load("after", pipeline, dlt.resource(odd, name="orders"))
    assert taken == [1, 5, 6, 7, 8]
    faults.append(DestinationTerminalException("it refuses"))
    with suppress(DestinationHasFailedJobs):
        load("refused", pipeline, dlt.resource(odd, name="orders"))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
