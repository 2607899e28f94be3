"""python -m tests.month --seeds 1-8"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from etl_ledger.settings import Settings
from etl_ledger.store.db.database import Database
from etl_ledger.store.db.schema import migrate
from tests.month.check import check
from tests.month.generate import generate
from tests.month.world import FULL, SHORT
from tests.servers import stack
from tests.servers.postgres import fresh_database


def seeds(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def play(seed, size, postgres):
    with ExitStack() as held:
        if postgres:
            url = held.enter_context(fresh_database(postgres))
        else:
            in_memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
            url = f"sqlite:///{held.enter_context(tempfile.TemporaryDirectory(dir=in_memory))}/ledger.db"
        db = held.enter_context(closing(Database(Settings.load(database_url=url))))
        migrate(db)
        month, began = generate(seed, size), time.process_time()
        result = check(db, month)
    if result.mismatches:
        print(result, end="\n\n")
    delays = result.delays or [0]
    print(
        f"seed {seed} ({'append' if month.world.append_time else 'reading'} time):",
        f"{sum(len(scene.runs) for scene in month.scenes):,} runs, {len(month.events):,} events,",
        f"{sum(scene.name in month.told for scene in month.scenes):,} stories, {len(month.pages):,} pages expected",
        f"and {result.still_wrong} after the refill; {result.count('missed')} missed, {result.count('extra')} extra,",
        f"{result.count('wrong')} changed or ended wrongly;",
        f"delay {statistics.median(delays):.0f} s at the median and {max(delays)} s at most;",
        f"{result.steps:,} steps in {time.process_time() - began:.0f} s of CPU",
        flush=True,
    )
    return not result.mismatches


def main():
    parser = argparse.ArgumentParser(description="Play simulated months to the store, and check who is paged.")
    parser.add_argument("--seeds", type=seeds, default="1-8", help="one, or a range such as 1-8")
    parser.add_argument("--short", action="store_true", help=f"{SHORT.jobs} jobs for {SHORT.days} days")
    parser.add_argument("--postgresql", action="store_true", help="instead of SQLite")
    options = parser.parse_args()
    with ExitStack() as held:
        postgres = held.enter_context(stack.postgres()) if options.postgresql else None
        right = [play(seed, SHORT if options.short else FULL, postgres) for seed in options.seeds]
    sys.exit(0 if all(right) else 1)


main()
