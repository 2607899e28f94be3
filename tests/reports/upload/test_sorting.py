"""A sort of only some columns stops the whole file, and corrections that merely reuse values do not."""

import pytest

from etl_ledger.errors import LedgerError

SORTED = "sort with all columns selected"
DAYS = [f"2026-03-0{n}" for n in range(1, 8)]


def changed(steward, old, new, wrong):
    steward.rejects(*({"id": n, "v": value} for n, value in enumerate(old)), field=wrong)
    return [row | {"v": value} for row, value in zip(steward.table(), new, strict=True)]


def test_no_row_is_sent_from_a_partly_sorted_file(steward):
    countries = ["FR", "DE", "DE", "DE", "AT", "AT"]
    steward.rejects(*({"id": n, "country": one, "email": None} for n, one in enumerate(countries)), field="email")
    rows = [row | {"email": f"{row['id']}@example.com"} for row in steward.table()]
    moved = zip(rows, sorted(rows, key=lambda row: row["country"]), strict=True)
    path = steward.save([row | {"country": other["country"], "email": other["email"]} for row, other in moved])
    with pytest.raises(LedgerError, match=f"'country'.*{SORTED}"):
        steward.edits(path)


@pytest.mark.parametrize(
    ("old", "new", "wrong"),
    [
        ("12 8 5 10 6 20", "10 5 3 8 4 15", "v"),
        ("12 8 5 10 6 20", "10 5 3 8 4 15", "other"),
        (" ".join(DAYS[:-1]), " ".join(DAYS[1:]), "v"),
        ("a a a b", "b b b a", "other"),
        ("a b", "b a", "v"),
    ],
)
def test_corrections_may_reuse_other_rows_values(steward, old, new, wrong):
    assert steward.upload(changed(steward, old.split(), new.split(), wrong)) == [{"v": one} for one in new.split()]


@pytest.mark.parametrize(
    ("old", "new", "wrong"),
    [
        ("a b", "b a", "other"),
        ("a b c d", "c a d b", "v"),
        ("a b c typo", "c a d b", "other"),
        ("30 -1 9 -2 100", "5 9 12 30 100", "v"),  # two were corrected, and then the column was sorted
    ],
)
def test_what_could_be_a_sort_is_sent_only_if_the_file_says_that_it_is_none(steward, old, new, wrong):
    rows = changed(steward, old.split(), new.split(), wrong)
    with pytest.raises(LedgerError, match=f"{SORTED}.*add an empty column named _not_sorted"):
        steward.upload(rows)
    wanted = [{} if was == now else {"v": now} for was, now in zip(old.split(), new.split(), strict=True)]
    for ending in ("csv", "xlsx"):
        assert steward.upload([row | {"_not_sorted": None} for row in rows], ending) == wanted
