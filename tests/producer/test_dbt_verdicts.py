"""What a dbt test's verdict says of rows, and what its rows may show."""

import pytest

from etl_ledger.events.codec.json_form import to_json
from etl_ledger.events.step_checks import check_of
from tests.producer.dbt_scenes import Scene
from tests.producer.test_dbt import CUSTOMER, REFUNDS, checked, flagged, imported, step


def resolved_by(name, code=None, **config):
    scene = Scene("clean")
    scene.node(name)["config"].update(config)
    scene.node(name).update(code or {})
    return checked(scene.events()) - (checked(Scene("clean").events()) - {CUSTOMER if config else REFUNDS})


def test_a_test_of_some_rows_resolves_only_those():
    scene = Scene("failing")
    scene.node("not_null_orders_customer")["config"]["where"] = "day = '2026-12-20'"
    own = check_of(step(scene.events(), "not_null_orders_customer")).dataset
    assert len(flagged(scene.events(), own)) == 3
    assert resolved_by("not_null_orders_customer", where="day = '2026-12-20'") == {own}
    assert resolved_by("not_null_orders_customer", where="day = '2026-12-21'").isdisjoint({own, CUSTOMER})
    assert resolved_by("not_null_orders_customer", where="day = CURRENT_DATE") == set()


def test_a_singular_test_may_choose_its_rows_by_a_variable_or_the_clock():
    def on(day):
        return resolved_by("no_refunds", {"raw_code": "where day = {{ var('day') }}", "compiled_code": f"day = {day}"})

    assert on(20) == on(20) != on(21)
    assert on(20).isdisjoint({REFUNDS})
    assert on("now()") == set()


@pytest.mark.parametrize(
    ("config", "clean"),
    [
        ({"warn_if": ">5", "error_if": ">9"}, False),
        ({"warn_if": ">5", "severity": "warn"}, False),
        ({"fail_calc": "count(*) / 10"}, False),
        ({"warn_if": "> 0", "error_if": ">9"}, True),
    ],
)
def test_a_pass_within_a_threshold_is_not_clean(config, clean):
    assert resolved_by("not_null_orders_customer", **config) == ({CUSTOMER} if clean else set())


def test_the_stored_rows_of_a_pass_within_a_threshold_stay_flagged():
    scene = Scene("clean")
    scene.node("not_null_orders_customer")["config"].update(warn_if=">5", error_if=">9", store_failures=True)
    for result in scene.saved["run_results.json"]["results"]:
        result["relation_name"] = "audit"
    scene.answers = [[{"order_id": 1, "customer": None}]]
    events = scene.events()
    assert [event.key for event in flagged(events, CUSTOMER)] == [{"order_id": "1"}]
    assert CUSTOMER in checked(events)


@pytest.mark.parametrize(
    ("sql", "columns", "hidden"),
    [
        ("select lower(email) as address from t", ["address"], True),
        ('select t.email, upper(t."EMAIL") address from t', ["email", "address"], True),
        ("select email, concat(a, email, b) from t", ["email", "concat"], True),
        ("select email, trim(both from email) x from t -- where", ["email", "x"], True),
        ("with a(x) as (select email from t) select * from a", ["x"], True),
        ("select x from t, unnest(string_to_array(email, '@')) x", ["x"], True),
        ("select amount, t.email from t where lower(email) like '%x'", ["email", "amount"], False),
        ("select amount from t join u on t.email = u.email", ["amount"], False),
    ],
)
def test_a_singular_test_may_give_a_redacted_column_any_name(sql, columns, hidden):
    scene = Scene("failing")
    scene.node("no_refunds")["compiled_code"] = sql
    (answer,) = (rows for rows in scene.answers if "order_id" not in rows[0] and "amount" in rows[0])
    answer[0] = {name: "other@example.com" if name == "email" else "Telltale" for name in columns}
    assert ("Telltale" not in "".join(map(to_json, scene.events(redact=["email"])))) == hidden


@pytest.mark.parametrize("case", ["read", "cut", "not stored"])
def test_a_test_that_groups_its_failures_counts_rows(case):
    scene = Scene("warning")
    if case != "read":
        scene.answers.append([{"n": 6}])
    if case == "not stored":
        scene.saved["run_results.json"]["args"]["store_failures"] = False
        del scene.answers[0]
    end = step(scene.events(max_failing_rows=1 if case == "cut" else 1000), "unique_large_orders_email")
    assert (end.rows_rejected, check_of(end).failures, check_of(end).rows) == (6, 6, 31)


@pytest.mark.parametrize(("name", "run_id"), [("compile_error", "9dad67f8"), ("compile_error_json", "14b21b7e")])
def test_an_import_reports_a_later_invocation_that_failed_with_no_results(tmp_path, name, run_id):
    path = Scene(name).leave_files(tmp_path)
    (copy := tmp_path / "target/copy.json").write_bytes(path.read_bytes())
    start, end = imported(path)
    assert (start["status"], end["status"], end["run_id"][:8]) == ("STARTED", "FAILED", run_id)
    assert "'nowhere' which was not found" in end["message"]
    assert imported(copy) == [start, end]
    assert [event["status"] for event in imported(path, "--run-id", "r")] == ["FAILED"]
