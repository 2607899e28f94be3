"""Named columns, passwords and the values in a database's errors never reach the tables."""

import base64
import dataclasses
import json
import random
import re
import subprocess
import sys
from collections import deque, namedtuple
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import duckdb
import numpy
import pandas
import polars
import psycopg
import pyarrow.csv
import pydantic
import pytest

from etl_ledger import Ledger
from etl_ledger.events.codec import avro
from etl_ledger.events.hiding import without_secrets
from etl_ledger.events.model import JobStatus, Reject
from tests.servers.postgres import postgres_program
from tests.support import COMMAND, T0, cli, decoded, only, published, reject, required, rows, status, store


@dataclasses.dataclass
class Person:
    ssn: str


class Shown:
    """Its text gives the value, and not its name."""

    def __init__(self, ssn):
        self._ssn = ssn

    def __str__(self):
        return f"<customer {self._ssn}>"


class Customer(pydantic.BaseModel):
    ssn: bool


def refused_by_pydantic(ssn):
    with pytest.raises(pydantic.ValidationError) as error:
        Customer(ssn=ssn)
    return str(error.value)


NAMED = [
    lambda v: {"ssn": v},
    lambda v: {"S_S_N": [v]},
    lambda v: {"customer.ssn": v},
    lambda v: {("customer", "ssn"): v},
    lambda v: {"ssn": int(v.replace("-", ""))},
    lambda v: {"ssn": v.encode()},
    lambda v: [("ssn", v)],
    Person,
    Shown,
    lambda v: namedtuple("Row", "ssn")(v),
    lambda v: SimpleNamespace(ssn=v),
    lambda v: json.dumps({"a": {"ssn": v}}),
    lambda v: json.dumps(json.dumps({"ssn": v})).encode(),
    lambda v: f"got {json.dumps({'ssn': v})}",
    lambda v: repr(Person(v)),
    lambda v: f"<ssn>{v}</ssn>",
    lambda v: f"<c:ssn kind='us'><![CDATA[{v}]]></c:ssn>",
    lambda v: f'got {{"ssn" : "{v}"}}',
    lambda v: f'got {{"ssn": {{"value": "{v}"}}}}',
    lambda v: f'{{"ssn": "{v}',
    lambda v: f'"ssn"=>"{v}"',
    lambda v: str(pandas.Series({"id": 1, "ssn": v})),
    lambda v: {"ssn_x": v},
    lambda v: {"Name": "ssn", "Value": v},
    refused_by_pydantic,
    lambda v: next(pandas.DataFrame({"customer.ssn": [v]}).itertuples())._asdict(),
    lambda v: f"https://crm/find?ssn={v}&page=1",
    lambda v: pandas.DataFrame({"ssn": [v]}),
    lambda v: pandas.Series({"ssn": v}),
    lambda v: polars.DataFrame({"ssn": [v]}),
    lambda v: numpy.array([(v,)], dtype=[("ssn", "U11")]),
]
COPIES = [
    lambda v: v,
    lambda v: f"see {v}, twice: {v}",
    lambda v: int(v.replace("-", "")),
    lambda v: float(v.replace("-", "")),
    lambda v: Decimal(v.replace("-", "")),
    lambda v: v.replace("-", " "),
    lambda v: {v: 1},
    lambda v: f"{v} in bytes".encode(),
    lambda v: ValueError(v),
]


def in_an_array(value):
    array = numpy.empty(1, dtype=object)
    array[0] = value
    return array


WRAPPERS = [
    lambda x: [1, x, 2],
    lambda x: (x,),
    lambda x: deque([x]),
    lambda x: {"inner": x},
    lambda x: SimpleNamespace(inner=x),
    in_an_array,
]
PLACES = ["row", "attributes", "source", "source_position", "message"]


def digits_of(event):
    """All of its digits, those in base64 too, so that no spelling of a number can hide."""
    texts = [repr(event)]
    for word in re.findall(r"(?:[A-Za-z0-9+/]{4}){3,}", texts[0]):
        texts.append(repr(base64.b64decode(word)))
    return "".join(filter(str.isdigit, "".join(texts)))


def test_a_value_planted_at_random_places_never_leaves_the_job(topics):
    dice, planted = random.Random(11), []

    def buried(value):
        for _ in range(dice.randrange(4)):
            value = dice.choice(WRAPPERS)(value)
        return value

    with Ledger(redact="ssn", redact_secret="k").run("j") as run:
        for number in range(600):
            value = f"0{dice.randrange(10, 100)}-{dice.randrange(10, 100)}-{dice.randrange(1000, 10000)}"
            planted.append(value.replace("-", "").lstrip("0"))
            given = {"row": {"id": number, "city": "Oslo"}, "attributes": {}, "key": {"id": number}}
            things = [(dice.choice(PLACES), dice.choice(NAMED)(value))]
            others = [*PLACES, "key", "code", "field", "dataset", "transformation", "raw"]
            free = [place for place in others if place in given or place != things[0][0]]
            things += [(place, dice.choice(COPIES)(value)) for place in dice.sample(free, 3)]
            for index, (place, thing) in enumerate(things):
                if place in ("row", "attributes", "key"):
                    given[place][f"c{index}"] = buried(thing)
                else:
                    given[place] = buried(thing)
            run.reject(**given)
    events = only(Reject, published())
    for number, (value, event) in enumerate(zip(planted, events, strict=True)):
        assert value not in digits_of(event), event
        assert json.loads(event.record).items() >= {"id": number, "city": "Oslo"}.items()
        assert event.key["id"] == str(number)


def test_what_is_not_named_stays(topics):
    row = {"ssn": "null", "ssn_checked": True, "nullable": 1, "doc": '{"n": 1.50}', "note": "ssn: is missing"}
    with Ledger().run("j", redact=["ssn", "source"]) as run:
        run.reject(row, code="NULL_SSN", field="ssn", source="in.csv")
    (event,) = only(Reject, published())
    assert json.loads(event.record) == row | {"ssn": "[redacted]"}
    assert (event.errors[0]["code"], event.errors[0]["field"], event.source) == ("NULL_SSN", "ssn", "in.csv")


@pytest.mark.parametrize(
    ("ssn", "message"),
    [
        ("1234", "order 912345 is late"),
        ("NULL", "ssn is NULL"),
        (float("nan"), "amount is NaN"),
        (None, 'null value in column "ssn" of relation "customers" violates not-null constraint'),
        (None, 'unable to find column "ssn"; valid columns: ["id", "customers"]'),
        (None, "column 'ssn' must match pattern 'ddd-dd' in table 'customers'"),
    ],
)
def test_so_does_what_only_looks_like_a_copy(topics, ssn, message):
    with Ledger().run("j", redact="ssn") as run:
        run.reject({"id": 912345, "ssn": ssn}, key="id", dataset="customers", message=message)
        run.fail(message)
    (event,), end = only(Reject, events := published()), only(JobStatus, events)[-1]
    assert (event.key, event.dataset) == ({"id": "912345"}, "customers")
    assert event.errors[0]["message"] == end.message == message


SSN = "078-05" + "-1120"  # in two parts, since a trace quotes the source


def cast_a_scan(path):
    polars.scan_csv(path).with_columns(polars.col("ssn").cast(polars.Int64)).collect()


@pytest.mark.parametrize(
    "fail",
    [
        lambda path: polars.read_csv(path).with_columns(polars.col("ssn").cast(polars.Int64)),
        cast_a_scan,
        lambda path: polars.read_csv(path, schema={"ssn": polars.Int64}),
        lambda path: pandas.read_csv(path)["ssn"].astype(int),
        lambda path: pandas.read_csv(path, dtype={"ssn": int}),
        lambda path: pandas.read_csv(path, dtype={"ssn": float}),
        lambda path: pyarrow.csv.read_csv(path)["ssn"].cast("int64"),
    ],
)
def test_a_failing_cast_leaks_through_neither_its_run_nor_the_parent(topics, tmp_path, fail):
    (path := tmp_path / "in.csv").write_text(f"ssn\n{SSN}\n")
    with pytest.raises(Exception, match=SSN), Ledger().run("parent") as parent:  # noqa: SIM117
        with parent.child("j", redact="ssn") as run, run.step("cast"):
            fail(path)
    ends = [event for event in published() if event.status == "FAILED"]
    assert ["[redacted]" in event.message for event in ends] == [True] * 3
    assert SSN not in repr(ends)


def test_a_runs_attributes_are_redacted_and_so_are_their_copies(topics):
    attributes = {"SSN": SSN, "who": {"ssn": "219-09-9999"}, "region": "north"}
    with Ledger().run("j", redact="ssn", attributes=attributes, log_url=f"https://logs/{SSN}") as run:
        run.reject({"note": SSN})
        run.fail("stopped at 219099999")
    events = published()
    assert not any(value in digits_of(event) for event in events for value in ("78051120", "219099999"))
    assert events[0].attributes == {"SSN": "[redacted]", "who": '{"ssn":"[redacted]"}', "region": "north"}


@pytest.mark.parametrize(
    "around",
    [[], ["sh", "-c", 'env -u _ETL_LEDGER_KEEPS_STDERR "$@"', "sh"], [COMMAND, "run", "--job", "inner", "--"]],
    ids=["directly", "as under sudo", "nested"],
)
def test_under_run_a_job_that_redacts_does_not_leak_through_its_traceback(topics, tmp_path, around):
    (job := tmp_path / "job.py").write_text(
        "from etl_ledger import Ledger\n"
        f"row = {{'ssn': {SSN!r}}}\n"
        "with Ledger().run('own', redact='ssn'):\n    int(row['ssn'])\n"
    )
    done = cli("run", "--job", "outer", "--", *around, sys.executable, job, code=1)
    assert SSN in done.stderr
    assert "sh" in around or "this job redacts" not in done.stderr
    events = published()
    assert SSN not in repr(events)
    assert events[-1].message == "exit code 1: its standard error is left out, since the job redacts"
    assert any("int(row['ssn'])" in (event.stack_trace or "") for event in events)


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://etl:{}@db:5432/dw",
        "redis://:{}@cache",
        "https://etl:p@x/{}@host/path",
        "host=db user=etl password={} dbname=dw",
        "host=db password='a b {}' dbname=dw",
        "host=db password=a&b;{} dbname=dw",
        "jdbc:postgresql://db/dw?user=etl&password={}&ssl=true",
        "Server=db;Uid=etl;Pwd=two {};Encrypt=yes",
        "Driver=x;PWD={{a;{}}};UID=etl",
        "AccountName=a;AccountKey={}==;EndpointSuffix=core",
        "https://store/blob?sv=1&sig={}",
        "PGPASSWORD={} psql -h db",
        "{{'user': 'etl', 'password': '{}'}}",
        '{{"client_secret": "{}"}}',
        "tool --password {} --host db",
        "kitchen.sh -user=etl -pass={} -file=a.kjb",
        "Kitchen.bat /pass:{} /file:a.kjb",
        "mysql -u etl -p{} dw",
        "sqlcmd -S db -U etl -P {} -i a.sql",
        "sshpass -p {} scp a b",
        "curl -u etl:{} https://host",
        "curl -H 'Authorization: Bearer {}' https://host",
        "sqlplus -s etl/{}@dw @load.sql",
        "jdbc:oracle:thin:etl/{}@db:1521/dw",
        "ALTER ROLE etl PASSWORD '{}'",
        "CREATE USER etl IDENTIFIED BY {}",
        "COPY t FROM 's3://b' SECRET_ACCESS_KEY '{}'",
        "mssql+pyodbc:///?odbc_connect=UID%3Detl%3BPWD%3Da%21{}%3BEncrypt%3Dyes",
        "Server=db;Uid=etl;Password=two {}",
        "https://ghp_{}0123456789abcdef@git.example/a.git",
        "etl:{}@tcp(db:3306)/dw",
        "etl/{}@//db:1521/dw",
        "etl/{}@db:1521/dw",
        "oracledb.connect('etl/{}@dw')",
        "[('user', 'etl'), ('password', '{}')]",
        "ldapsearch -D etl -w {} -b people",
        "<password>{}</password>",
        '{{"password" : "{}"}}',
        "client_secret: {}",
        "X-API-Key: {}",
        "DBPASS={} load.sh",
        "pmcmd startworkflow -u etl -p {} wf",
        "lftp -u etl,{} host",
        "smbclient -U etl%{} //host/share",
        "db2 connect to dw user etl using {}",
    ],
)
def test_a_password_is_hidden_as_it_is_and_in_a_failed_commands_arguments(text):
    text = text.format("s3cret")
    failed = [subprocess.CalledProcessError(1, command) for command in (text, ["tool", text])]
    if "'" not in text and '"' not in text and ";" not in text:
        failed.append(subprocess.CalledProcessError(1, text.split(" ")))
    for said in (text, *map(str, failed)):
        hidden = without_secrets(said)
        assert "s3cret" not in hidden
        assert ("exit status 1" in hidden) == ("exit status 1" in said)
        assert without_secrets(hidden) == hidden


@pytest.mark.parametrize(
    "text",
    [
        'FATAL:  password authentication failed for user "etl"',
        "https://host:8443/find?mail=a@b.example",
        "ssh://git@host:22/repo",
        "mkdir -p out && psql -p 5432 --no-password dw",
        "if token == expected: pass",
        'ERROR:  relation "orders" does not exist\nHINT:  Perhaps you meant "order".',
        "Done. PASS=12 WARN=0 ERROR=1",
        "SyntaxError: Unexpected token: }",
        "Access denied for user 'etl'@'host' (using password: NO)",
        "error: argument --password: expected one argument",
        "error: the --token option is required",
        "login failed; mkdir -p /data/in",
        "sqlplus failed: cannot open scripts/load.sql",
        "    token = next(tokens)",
        "    connect(password=os.environ['PW'], port=5432)",
        "docker pull library/postgres@sha256:0123",
        "ERROR:  deadlock detected\nDETAIL:  Process 1 waits for ShareLock on transaction 2; blocked by process 3.",
        "DETAIL:  A field with precision 5, scale 2 must round to an absolute value less than 10^3.",
        "DETAIL:  view recent depends on table orders",
    ],
)
def test_what_is_no_password_or_value_stays(text):
    assert without_secrets(text) == text


@pytest.mark.parametrize(
    "first",
    [
        "DETAIL:  Key (id)=(s3cret) already exists.",
        "DETAIL:  Failing row contains (a\ns3cret, 0).",
        "DETAIL:  The user's s3cret is bad",
        'ERROR:  invalid input syntax for type integer: "O\'s3cret"',
        'CONTEXT:  COPY orders, line 51234, column qty: "s3cret"',
    ],
)
def test_the_errors_that_follow_a_databases_are_kept(first):
    later = "\nretrying\ncannot open 'a.csv'\ncannot open \"b.csv\"\nno such file (c.csv).\ndisk full"
    hidden = without_secrets(first + later)
    assert "s3cret" not in hidden
    assert hidden.endswith(later)
    assert ("line 51234, column qty" in hidden) == ("COPY" in first)


VALUES = [
    'a "\ns3cret" b',
    "a (b).\ns3cret (c)",
    "s3cret",
    "a\ns3cret",
    'a).\n\nb "\ns3cret\nc',
    "a\nERROR:  x\ns3cret",
]
TYPES = [
    "int[]",
    "int4range",
    "t",
    "int",
    "numeric",
    "date",
    "interval",
    "uuid",
    "json",
    "inet",
    "cidr",
    "point",
    "bool",
]


def test_the_values_in_postgresqls_errors_are_hidden_from_psqls_output(postgres_url, tmp_path):
    statements = ["CREATE TABLE t (a text UNIQUE, b int CHECK (b > 0));"]
    for value in (f"$v${value}$v$" for value in VALUES):
        statements += [f"SELECT ({value}::text)::{kind};" for kind in TYPES]
        statements += [f"INSERT INTO t VALUES ({value}, {b});" for b in (0, 1, 1)]
        statements += [f"SELECT to_date({value}, 'YYYY');", f"SELECT now() AT TIME ZONE {value};"]
    statements += ['COPY t FROM STDIN (FORMAT csv);\n"a\ns3cret",x\n\\.', "SELECT 1 / 0;"]
    (script := tmp_path / "load.sql").write_text("\n".join(statements))
    with required():
        said = subprocess.run([postgres_program("psql"), postgres_url, "-Xqf", script], capture_output=True, text=True)
    hidden = without_secrets(said.stderr)
    assert said.stderr.count("s3cret") > 50
    assert "s3cret" not in hidden
    assert hidden.count("psql:") == said.stderr.count("psql:")
    assert hidden.endswith("ERROR:  division by zero\n")
    assert without_secrets(hidden) == hidden


@pytest.mark.parametrize("query", ["SELECT ?::int", "SELECT ?::date", "SELECT ?::int[]", "INSERT INTO t VALUES (?)"])
def test_so_are_those_in_duckdbs(query):
    conn = duckdb.connect().execute("CREATE TABLE t (a text PRIMARY KEY); INSERT INTO t VALUES ('s3cret')")
    with pytest.raises(duckdb.Error, match="s3cret") as error:
        conn.execute(query, ["s3cret"])
    assert "s3cret" not in without_secrets(str(error.value))


def test_the_library_hides_them_with_no_settings(topics, postgres_url):
    value, url = "s3" + "cret", "postgresql://etl:{}@db/dw"
    with Ledger().run("j", attributes={"db": url.format(value)}) as run, psycopg.connect(postgres_url) as conn:
        run.reject({"id": 1}, source=url.format(value))
        with pytest.raises(psycopg.DataError), run.step("array"):
            conn.execute("SELECT %s::int[]", [f"a\n{value}"])
        with pytest.raises(subprocess.CalledProcessError), run.step("command"):
            subprocess.run(["false", url.format(value)], check=True)
    events = published()
    assert value not in repr(events)
    assert [event.message for event in only(JobStatus, events) if event.status == "FAILED"] == [
        "InvalidTextRepresentation: malformed array literal: [hidden]",
        "CalledProcessError: Command '['false', 'postgresql://etl:[hidden]@db/dw']' returned non-zero exit status 1.",
    ]


def test_under_run_a_detail_that_is_longer_than_the_tail_is_hidden(topics):
    script = (
        "(echo 'ERROR:  no'; echo 'DETAIL:  Failing row contains (1, a'; yes 'error s3cret' | head -9000; echo ').')"
    )
    cli("run", "--job", "n", "--", "sh", "-c", f"{script} >&2; exit 3", code=3)
    end = published()[-1]
    assert (end.message, end.stack_trace) == ("exit code 3: ERROR:  no", "ERROR:  no\nDETAIL:  [hidden]")


def test_a_client_that_writes_straight_to_kafka_gets_no_parameters_stored(db):
    said = "it failed\0\n[SQL: INSERT INTO t VALUES (%(a)s)]\n[parameters: {'a': 's3cret'}]"
    as_json = {"event_id": "1", "occurred_at": T0.isoformat(), "job": "j", "run_id": "r", "status": "oops", "why": said}
    messages = [
        avro.encode(status("FAILED", message=said, stack_trace=said, rows_read=-1)),
        json.dumps(as_json).encode(),
        avro.encode(reject(source="ftp://etl:s3cret@host/a\0.csv")),
    ]
    store(db, *(decoded(value, JobStatus, datetime.now(UTC))[0][0] for value in messages))
    stored = [rows(db, table) for table in ("job_events", "job_control", "rejects", "reject_causes")]
    assert all(stored)
    assert "s3cret" not in repr([tuple(row) for table in stored for row in table])
    assert "INSERT INTO t" in rows(db, "job_events", job="orders")[0].stack_trace


def test_copies_of_a_runs_attribute_are_redacted_where_none_is_nested(topics):
    with Ledger().run("j", redact="ssn", attributes={"ssn": SSN}) as run:
        run.reject({"note": SSN})
    assert not any("78051120" in digits_of(event) for event in published())


LONG_EMAIL = "marigold.thistlewood@example.org"


@pytest.mark.parametrize(
    ("field", "said", "sent"),
    [
        (None, "too large: Marigold.th... (max 11)", "too large: [redacted]... (max 11)"),
        (None, "too large: marigold...", "too large: [redacted].."),
        (None, "got 'marig…wood@example.org'", "got '[redacted]…[redacted]'"),
        (None, "entry 'marigold.thistlewood@e' is there", "entry '[redacted]' is there"),
        ("Email", "would be cut to marigo", "would be cut to [redacted]"),
        (None, "email would be cut to marigo", "email would be cut to [redacted]"),
        ("email", "marinade is no address...", "marinade is no address..."),
        ("flower", "marigold is not sold", "marigold is not sold"),
    ],
)
def test_a_value_that_an_error_has_cut_short_is_redacted(topics, field, said, sent):
    with Ledger().run("j", redact="email") as run:
        run.reject({"email": LONG_EMAIL}, field=field, message=said)
    assert only(Reject, published())[0].errors[0]["message"] == sent


def test_a_value_that_is_cut_short_is_redacted_in_another_column_and_in_the_runs_message(topics):
    with Ledger().run("j", redact="email") as run:
        run.reject({"email": LONG_EMAIL, "why": "too large: marigold.th..."})
        run.fail("too large: marigold.this...")
    assert "marigold" not in repr(published())
