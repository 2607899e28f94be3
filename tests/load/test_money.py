"""An amount of money is the same amount whatever the server's lc_monetary."""

import shutil
import subprocess
from contextlib import closing
from decimal import Decimal

import pytest
from sqlalchemy import text

from etl_ledger.load import in_range, is_type, lookup
from tests.load.stored import Rejected, assert_stores
from tests.servers.local import Missing, program
from tests.servers.postgres import LocalPostgres, fresh_database, server_folder
from tests.support import required

# A decimal comma, no decimals, and three.
CASES = {
    "de_DE": [("1250.5", Decimal("1250.50")), (-1250.5, Decimal("-1250.50")), ("12,50", Rejected("decimal_mark"))],
    "ja_JP": [("¥1,250,000", 1_250_000), (-7, -7), ("12.50", Rejected("rounding"))],
    "ar_KW": [("-1250.004", Decimal("-1250.004")), ("0.0004", Rejected("rounding"))],
}


@pytest.fixture(scope="module")
def server():
    """One of its own, since a server finds only the locales that it was started with."""
    folder = server_folder("locales")
    try:
        with pytest.MonkeyPatch.context() as patch, required(), closing(LocalPostgres()) as postgres:
            localedef = program("localedef", "locales")
            for name in CASES:
                if subprocess.run([localedef, "-i", name, "-f", "UTF-8", folder / f"{name}.UTF-8"]).returncode:
                    raise Missing("the sources of locales are not installed (Debian: locales)")
            patch.setenv("LOCPATH", str(folder))
            yield postgres.start().url
    finally:
        shutil.rmtree(folder)


@pytest.mark.parametrize("locale", CASES)
def test_money_is_written_and_read_back_as_the_same_amount(server, make_job, locale):
    with fresh_database(server) as url, make_job(url) as job:
        job.sql(f"ALTER DATABASE {job.engine.url.database} SET lc_monetary = '{locale}.UTF-8'")
        job.engine.dispose()
        assert_stores(job, {"money": CASES[locale]})
        job.sql("CREATE TABLE t (same money, number numeric)")
        job.sql("CREATE TABLE s AS SELECT CAST(-1234567 AS money) AS m")
        checks = [in_range("same", min=-1234567, max=-1234567), is_type("number", Decimal), lookup("same", "s", "m")]
        job.load(text("SELECT m AS same, m AS number FROM s"), checks=checks)
        assert job.sql("SELECT CAST(same AS numeric), number FROM t") == [(-1234567, -1234567)]
