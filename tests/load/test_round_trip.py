"""Any value of a common type loads as itself: typed or as text, and then again through a query and a staging table."""

import json
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sqlalchemy import text

from etl_ledger.load import load_staged
from tests.load.stored import make_table, stored

TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
MOMENTS = st.datetimes(datetime(1001, 1, 1), datetime(9998, 1, 1))
ZONES = st.integers(-48, 56).map(lambda quarters: timezone(timedelta(minutes=15 * quarters)))
DAY_FORMS = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%d %B %Y", "%b %d, %Y", "%a, %d-%b-%Y"]
CLOCK_FORMS = ["%H:%M:%S.%f", "%I:%M:%S.%f %p"]
MOMENT_FORMS = [f"{day} {clock}" for day in DAY_FORMS for clock in CLOCK_FORMS] + ["%Y-%m-%dT%H:%M:%S.%f"]
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**60), 2**60) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=4,
)


def spelt(values, *forms, meant=lambda value: value):
    """Pairs of a value in one of its forms, and the value. A form is a function or a format."""

    def pair(value, form):
        return format(value, form) if isinstance(form, str) else form(value), meant(value)

    return st.builds(pair, values, st.sampled_from([lambda value: value, *forms]))


def moments(meant, *, with_no_offset):
    zoned = st.builds(lambda moment, zone: moment.replace(tzinfo=UTC).astimezone(zone), MOMENTS, ZONES)
    with_offsets = [form + gap + "%z" for form in MOMENT_FORMS for gap in ("", " ")]
    exact = spelt(zoned, datetime.isoformat, *with_offsets, meant=lambda moment: meant(moment.astimezone(UTC)))
    return spelt(MOMENTS, *MOMENT_FORMS) | exact if with_no_offset else exact


CENTS = st.integers(-(10**12) + 1, 10**12 - 1).map(lambda cents: Decimal(cents).scaleb(-2))
KINDS = {
    "smallint": spelt(st.integers(-(2**15), 2**15 - 1), str, float, Decimal, ".1f", "+06"),
    "bigint": spelt(st.integers(-(2**63), 2**63 - 1), str, Decimal, ","),
    "numeric(12, 2)": spelt(CENTS, str, float, ",", ".5f", "e"),
    "money": spelt(CENTS, str, float, lambda amount: f"${amount:,}"),
    "double precision": spelt(st.floats(allow_nan=False), repr),
    "boolean": spelt(st.booleans(), str, int, float, lambda value: "ny"[value]),
    "text": spelt(TEXTS) | spelt(st.integers(-(2**52), 2**52), float, meant=str),
    "varchar(8)": spelt(TEXTS),
    "date": spelt(st.dates(date(1000, 1, 1)), "%Y%m%d", *DAY_FORMS),
    "time": spelt(st.times(), str, *CLOCK_FORMS),
    "timestamp": moments(lambda moment: moment.replace(tzinfo=None), with_no_offset=True),
    "timestamptz": moments(lambda moment: moment, with_no_offset=False),
    "uuid": spelt(st.uuids(), str, lambda value: str(value).upper()),
    "json": DOCUMENTS.map(json.dumps).map(lambda document: (document, document)),
    "bytea": spelt(st.binary(max_size=8), lambda value: rf"\x{value.hex()}", meant=lambda value: rf"\x{value.hex()}"),
}
ROWS = st.tuples(*(pairs | st.sampled_from([(None, None), (float("nan"), None)]) for pairs in KINDS.values()))


@pytest.mark.parametrize(("database", "way"), [("lite", "table"), ("pg", "table"), ("pg", "domains"), ("pg", "view")])
def test_any_value_loads_as_itself_and_is_copied_unchanged(request, database, way):
    job, kinds, drawn = request.getfixturevalue(database), list(KINDS), []
    job.move_abroad()

    @settings(max_examples=150, phases=[Phase.generate])
    @given(ROWS)
    def draw(row):  # they are loaded together, since a load for each would take minutes
        drawn.append(row)

    draw()
    meant = {id_: [value for _, value in row] for id_, row in enumerate(drawn)}
    rows = [{"id": id_} | {f"c{n}": value for n, (value, _) in enumerate(row)} for id_, row in enumerate(drawn)]
    first, queried, staged = (make_table(job, kinds, way) for _ in range(3))

    def assert_loaded(table):
        assert [(reject.record, reject.errors) for reject in job.rejects()] == []
        assert stored(job, table, kinds) == meant

    job.load(rows[:50], first, date_order="DMY", decimal_mark=".", chunk_size=1)  # a column of one type has a fast path
    job.load(rows[50:], first, date_order="DMY", decimal_mark=".")
    assert_loaded(first)
    job.load(text(f"SELECT * FROM {first}"), queried)
    assert_loaded(queried)
    job.load(first, staged, using=load_staged, staging_key="id", side_table="progress")
    assert_loaded(staged)
