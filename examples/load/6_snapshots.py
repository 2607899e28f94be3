"""A view shows the last good full load. A failure changes nothing, and one call goes back to the load before."""

from sandbox import sandbox, show

from etl_ledger import Ledger
from etl_ledger.load import load_snapshot, roll_back_snapshot

TABLE = "CREATE TABLE price_loads (load_id INTEGER, item TEXT, cents INTEGER, PRIMARY KEY (load_id, item))"
PRICES = "SELECT * FROM prices ORDER BY item"


def load(engine, rows):
    with Ledger().run("example_snapshots") as run:
        load_snapshot(run, engine, "price_loads", rows, view="prices")


def broken_feed():
    yield {"item": "tea", "cents": 1}
    raise ConnectionError("the feed broke off")


with sandbox("PRAGMA journal_mode = WAL", TABLE) as engine:
    load(engine, [{"item": "milk", "cents": 95}, {"item": "tea", "cents": 250}])
    load(engine, [{"item": "milk", "cents": 9900}, {"item": "tea", "cents": 26000}])
    print("The second load is in the view:")
    assert show(engine, PRICES) == [("milk", 9900), ("tea", 26000)]

    try:
        load(engine, broken_feed())
    except ConnectionError:
        print("\nA third load failed, and changed nothing:")
    assert show(engine, PRICES) == [("milk", 9900), ("tea", 26000)]

    roll_back_snapshot(engine, "price_loads")
    print("\nThose prices were a hundred times too high. Rolled back:")
    assert show(engine, PRICES) == [("milk", 95), ("tea", 250)]
