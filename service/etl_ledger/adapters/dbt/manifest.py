"""dbt's manifest.json: what each data test is a test of."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct, field

from etl_ledger.adapters.dbt.results import Results
from etl_ledger.events.validity import MAX_NAME_BYTES

KEY = "etl_ledger_key"  # in the `meta` of a test, model or source

_VARIABLE = re.compile(r"\b(?:(?:env_)?var\s*\(|run_started_at|modules\.datetime)")
_CLOCK = re.compile(
    r"\b(?:current_(?:date|time)\w*|localtimestamp|sys(?:utc)?(?:date|time)\w*|\w+_timestamp\s*\(\s*\)"
    r"|(?:now|today|yesterday|curdate|get(?:utc)?date)\s*\()|'(?:now|today|yesterday)'",
    re.IGNORECASE,
)
_ANY_FAILURE = ("!=0", "<>0", ">0", ">=1")


# A manifest may have hundreds of megabytes, so only these fields are decoded.
class _Config(Struct):
    materialized: str | None = None
    incremental_strategy: str | None = None
    unique_key: Any = None
    store_failures: bool | None = None
    limit: int | None = None
    fail_calc: str = "count(*)"
    where: str | None = None
    severity: str = "error"
    warn_if: str = "!= 0"
    error_if: str = "!= 0"
    meta: dict[str, Any] | None = None


class _TestMetadata(Struct):
    name: str = ""
    kwargs: dict[str, Any] = {}


class _DependsOn(Struct):
    nodes: list[str] = []


class _Node(Struct):
    name: str = ""
    source_name: str | None = None
    version: Any = None
    relation_name: str | None = None
    compiled: bool = False
    raw_code: str | None = None
    compiled_code: str | None = None
    config: _Config = field(default_factory=_Config)
    meta: dict[str, Any] | None = None
    primary_key: list[str] = []
    column_name: str | None = None
    attached_node: str | None = None
    test_metadata: _TestMetadata | None = None
    depends_on: _DependsOn = field(default_factory=_DependsOn)


class _Metadata(Struct):
    invocation_id: str | None = None
    dbt_version: str = ""


class _Document(Struct):
    metadata: _Metadata
    nodes: dict[str, _Node]
    sources: dict[str, _Node] = {}
    unit_tests: dict[str, msgspec.Raw] = {}
    functions: dict[str, msgspec.Raw] = {}


@dataclass(frozen=True)
class Tested:
    """A model, seed, snapshot or source."""

    id: str
    name: str
    relation: str | None
    rebuilt_whole: bool  # so that the rows which it wrote are all of its rows


@dataclass(frozen=True)
class DataTest:
    name: str
    kind: str  # such as not_null; a singular test's own name
    column: str | None  # it may be an expression
    arguments: str  # the text of a generic test's arguments
    tested: Tested | None
    keys: list[list[str]]  # the keys that the project gives, best first
    store_failures: bool | None
    limit: int | None
    counts_rows: bool  # whether its failures are its number of rows
    passes_only_clean: bool  # with a threshold it passes though some rows fail, and dbt reports no failures
    sql: str
    choice: str  # the text that chooses which rows it looks at, if that may be only some
    follows_clock: bool  # so that the same text looks at other rows each time

    @property
    def dataset(self) -> str:
        """Not the test's name, which changes with its arguments: adding an accepted value must resolve its rows."""
        subject = ".".join(filter(None, [self.tested.name if self.tested else None, self.column]))
        name = f"{subject}:{self.kind}" if subject else self.kind
        # A test of one day's rows says nothing of another day's. A digest, since the text may quote a value.
        suffix = f"@{sha256(self.choice.encode(errors='replace')).hexdigest()[:8]}" if self.choice else ""
        return name.encode(errors="replace")[: MAX_NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix


@dataclass(frozen=True)
class Manifest:
    tests: Mapping[str, DataTest]
    uncompiled: frozenset[str]
    nodes: frozenset[str]

    def shows_the_end_of(self, results: Results) -> bool:
        """dbt writes a manifest before it runs anything, and again, with the compiled code, only if it finishes."""
        ran = (node.id for node in results.nodes if node.status == "SUCCEEDED" and node.started_at)
        return results.command == "clone" or self.uncompiled.isdisjoint(ran)


def read(content: bytes, invocation_id: str) -> Manifest | None:
    """None unless that invocation wrote it."""
    try:
        document = msgspec.json.decode(content, type=_Document)
    except (ValueError, RecursionError):
        return None
    if document.metadata.invocation_id != invocation_id:
        return None
    nodes = document.nodes | document.sources
    tests = {id_: _test(node, nodes) for id_, node in nodes.items() if id_.startswith("test.")}
    uncompiled = (id_ for id_, node in nodes.items() if not node.compiled and _is_compiled_to_run(id_, node))
    every = frozenset([*nodes, *document.unit_tests, *document.functions])
    return Manifest(tests, frozenset(uncompiled if document.metadata.dbt_version.startswith("1.") else ()), every)


def _is_compiled_to_run(id_: str, node: _Node) -> bool:
    """Of a microbatch model, dbt compiles a copy for each batch."""
    return id_.startswith(("model.", "test.")) and node.config.incremental_strategy != "microbatch"


def _test(node: _Node, nodes: Mapping[str, _Node]) -> DataTest:
    generic, parents = node.test_metadata, node.depends_on.nodes
    # A source's test is attached to nothing, and names its source after any other that it refers to.
    tested_id = node.attached_node or (parents[-1] if parents and (generic or len(parents) == 1) else "")
    tested = nodes.get(tested_id)
    declared = [((one.meta or {}) | (one.config.meta or {})).get(KEY) for one in (node, tested) if one]
    inferred = [tested.config.unique_key, tested.primary_key] if tested else []
    column = node.column_name or (generic.kwargs.get("column_name") if generic else None)
    config, sql = node.config, node.compiled_code or ""
    arguments = " ".join(str(value) for name, value in generic.kwargs.items() if name != "model") if generic else ""
    condition = f"{config.where or ''} {generic.kwargs.get('row_condition') or '' if generic else ''}".strip()
    varies = _VARIABLE.search(f"{arguments} {condition}" if generic else node.raw_code or "")
    thresholds = [config.warn_if, *([config.error_if] if config.severity.lower() == "error" else [])]
    counts_rows = config.fail_calc == "count(*)"
    return DataTest(
        name=node.name,
        kind=generic.name if generic else node.name,
        column=_unquoted(column) if column else None,
        arguments=arguments,
        tested=_tested(tested_id, tested) if tested else None,
        keys=[list(map(_unquoted, key if isinstance(key, list) else [key])) for key in (*declared, *inferred) if key],
        store_failures=node.config.store_failures,
        limit=node.config.limit,
        counts_rows=counts_rows,
        passes_only_clean=counts_rows and any(one.replace(" ", "") in _ANY_FAILURE for one in thresholds),
        sql=sql,
        choice=sql if varies else condition,
        follows_clock=bool(_CLOCK.search(condition if generic else sql)),
    )


def _tested(id_: str, node: _Node) -> Tested:
    name = ".".join(filter(None, [node.source_name, node.name, node.version and f"v{node.version}"]))
    return Tested(id_, name, node.relation_name, node.config.materialized in ("table", "seed"))


def _unquoted(name: object) -> str:
    text = str(name)
    return text[1:-1] if text[:1] + text[-1:] in ('""', "``", "[]") and text[0] not in text[1:-1] else text
