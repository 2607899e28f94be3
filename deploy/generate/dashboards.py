"""The two dashboards: the jobs and their data, and the service itself."""

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from deploy.generate.defaults import CONSOLE, UID_PREFIX

_SOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")
_INSTALLATION = 'namespace=~"$namespace", job="$job"'
_JOBS = f'{_INSTALLATION}, job_name=~"$job_name"'


def _own(name: str) -> str:
    return f"{name}{{{_INSTALLATION}}}"


def _job(name: str) -> str:
    return f"max by (job_name) (etl_job_{name}{{{_JOBS}}})"


def _rise(name: str, labels: str, window: str, matcher: str = "") -> str:
    """A counter's rise, exactly. increase() would miss a new series' first rows, and those of a replaced pod."""

    def highest(metric: str, by: str, when: str) -> str:
        return f"max by ({by}) (max_over_time({metric}{when}))"

    counter, before = f"{name}{{{_JOBS}{matcher}}}", f"[10m] offset {window}"
    now = highest(counter, labels, "[10m]")
    # A series is new if it was absent while the ledger was being scraped, or while it had never been.
    jobs = _own("etl_ledger_jobs")
    gap = f"(absent_over_time({jobs}{before}) and on () count_over_time({jobs}[1d] offset {window}))"
    return f"clamp_min({now} - ({highest(counter, labels, before)} or (0 * {now} unless on () {gap})), 0)"


def _rejected(window: str) -> str:
    return _rise("etl_rejects_total", "job_name, step, code", window, ', disposition="rejected"')


def _ask(query: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id("A").expr(query)


def _number(title: str, query: str, *, red_from: float | None = None, unit: str = "short") -> stat.Panel:
    steps = [model.Threshold(None, "green" if red_from else "text")]
    steps += [model.Threshold(red_from, "red")] if red_from else []
    return (
        stat.Panel()
        .title(title)
        .datasource(_SOURCE)
        .with_target(_ask(query).instant())
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(common.BigValueGraphMode.NONE)
        .unit(unit)
        .span(4)
        .height(4)
    )


def _graph(title: str, query: str, legend: str, unit: str = "short") -> timeseries.Panel:
    target = _ask(query).range().legend_format(legend)
    panel = timeseries.Panel().title(title).datasource(_SOURCE).with_target(target).unit(unit).min(0)
    panel.legend(options.VizLegendOptions().show_legend(True).placement(common.LegendPlacement.BOTTOM))
    return panel.max_data_points(300).span(12).height(8)  # each point may read every series of etl_rejects_total


def _link(page: str) -> list[model.DynamicConfigValue]:
    link = {"title": "Open in the console", "url": CONSOLE + page + "${__value.text:percentencode}"}
    return [model.DynamicConfigValue("links", [link])]


def _list(title: str, query: str, value: str | None, unit: str = "short") -> table.Panel:
    """A table of the query's labels, and of its value under the heading `value`."""
    columns = {"excludeByName": {"Time": True, "Value": not value}, "renameByName": {"Value": value or ""}}
    return (
        table.Panel()
        .title(title)
        .datasource(_SOURCE)
        .with_target(_ask(f"sort_desc({query})").instant().format(PromQueryFormat.TABLE))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=columns))
        .override_by_name("job_name", _link("/job?name="))
        .override_by_field_type("number", [model.DynamicConfigValue("unit", unit)])
        .no_value("None")
        .span(12)
        .height(8)
    )


def _variable(name: str, label: str, of: str, *, every: bool) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(label)
        .datasource(_SOURCE)
        .query(f"label_values({of}, {name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .include_all(every)
        .multi(every)
        .all_value(".*")
    )


def _board(uid: str, title: str, since: str) -> dashboard.Dashboard:
    alive = "etl_ledger_database_up"
    return (
        dashboard.Dashboard(f"etl-ledger: {title}")
        .uid(UID_PREFIX + uid)
        .tags(["etl-ledger"])
        .time(f"now-{since}", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(dashboard.DashboardLink("Console").type(model.DashboardLinkType.LINK).url(CONSOLE).target_blank(True))
        .link(dashboard.DashboardLink("Dashboards").type(model.DashboardLinkType.DASHBOARDS).tags(["etl-ledger"]))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Prometheus").type("prometheus"))
        # Outside Kubernetes there is no such label, and the empty choice matches that.
        .with_variable(_variable("namespace", "Namespace", alive, every=False))
        .with_variable(_variable("job", "Installation", f'{alive}{{namespace=~"$namespace"}}', every=False))
    )


def data_quality() -> dashboard.Dashboard:
    def count(kinds: str) -> str:
        incidents = f'max by (incident) (etl_incident_open{{{_JOBS}, kind=~"{kinds}"}})'
        return f"count({incidents}) or 0 * max({_own('etl_ledger_incidents_shown')})"

    incidents = f"max by (incident, job_name, owner, kind, severity) (etl_incident_open{{{_JOBS}}})"
    bad_records = f"max by (job_name, dataset) (etl_bad_records_open{{{_JOBS}}})"
    in_range, hourly = _rejected("$__range"), f"sum by (job_name) ({_rejected('1h')})"
    read = _rise("etl_rows_read_total", "job_name", "1h")
    ends = f"sum by (status) ({_rise('etl_job_runs_total', 'job_name, status', '1h')})"
    panels: list[stat.Panel | table.Panel | timeseries.Panel] = [
        *(_number(kind.capitalize(), count(kind), red_from=1) for kind in ("failed", "lost", "overdue")),
        _number("Over their reject limit", count("all_rejected|reject_ratio|reject_count|surging"), red_from=1),
        _number("Running", f"sum({_job('running')})"),
        _number("Open bad records", f"sum({bad_records})"),
        _list("Open incidents", incidents, None).override_by_name("incident", _link("/incident?id=")),
        _list("Reject ratio of the last run", f"{_job('last_run_reject_ratio')} > 0", "ratio", "percentunit"),
        _graph("Rejected / read, over the last hour", f"{hourly} / ({read} > 0)", "{{job_name}}", "percentunit"),
        _graph("Rows rejected in the last hour", f"{hourly} > 0", "{{job_name}}"),
        _list("Top steps", f"topk(20, sum by (job_name, step) ({in_range}) > 0)", "rejected"),
        _list("Top error codes", f"topk(20, sum by (job_name, code) ({in_range}) > 0)", "rejected"),
        _graph("Longest last runs", f"topk(20, {_job('last_run_duration_seconds')})", "{{job_name}}", "s"),
        _graph("Runs ended in the last hour", ends, "{{status}}"),
        _list("Time since the last success", f"time() - {_job('last_success_timestamp_seconds')}", "age", "s"),
        _list("Open bad records by dataset", f"{bad_records} > 0", "open"),
    ]
    board = _board("data-quality", "data quality", "24h")
    board.with_variable(_variable("job_name", "Job", _own("etl_job_info"), every=True))
    for number, panel in enumerate(panels, 1):
        board.with_panel(panel.id(number))
    return board


def service() -> dashboard.Dashboard:
    def down(what: str) -> str:
        return f"sum(1 - {_own(f'etl_ledger_{what}_up')})"

    def rate(name: str) -> str:
        return f"rate({_own(name)}[$__rate_interval])"

    behind = f"time() - max by (topic) ({_own('etl_ledger_read_through_timestamp_seconds')})"
    judged = f"time() - max({_own('etl_ledger_judged_through_timestamp_seconds')})"
    showing = f"count({_own('etl_ledger_incidents_shown')}) or 0 * count({_own('etl_ledger_database_up')})"
    letters = f"max by (reason) ({_own('etl_ledger_dead_letters_waiting')})"
    expired = f"max by (topic) ({_own('etl_ledger_expired_unread_total')})"
    batches = f"histogram_quantile(0.95, sum by (le) ({rate('etl_ledger_batch_seconds_bucket')}))"
    panels: list[stat.Panel | timeseries.Panel] = [
        _number("Replicas", f"count({_own('etl_ledger_database_up')})"),
        _number("Replicas without the database", down("database"), red_from=1),
        _number("Replicas without Kafka", down("kafka"), red_from=1),
        _number("Behind by", f"max({behind})", red_from=600, unit="s"),
        _number("Dead letters waiting", f"sum({letters}) or 0 * max({_own('etl_ledger_jobs')})", red_from=1),
        _number("Jobs past the cap", f"max({_own('etl_ledger_jobs_past_cap')})", red_from=1),
        _graph("Events a second", f"sum by (outcome) ({rate('etl_ledger_events_total')})", "{{outcome}}"),
        _graph("Messages not yet stored", f"max by (topic) ({_own('etl_ledger_consumer_lag')})", "{{topic}}"),
        _graph("Time behind Kafka", behind, "{{topic}}", "s"),
        _graph("Batch time, 95th percentile", batches, "batch", "s"),
        _graph("Dead letters by reason", letters, "{{reason}}"),
        _graph("Messages expired unread, in all", expired, "{{topic}}"),
        _graph("Cores used", rate("process_cpu_seconds_total"), "{{instance}}"),
        _graph("Memory", _own("process_resident_memory_bytes"), "{{instance}}", "bytes"),
        _graph("Partitions read", _own("etl_ledger_assigned_partitions"), "{{instance}}"),
        _graph("Scrape time", _own("scrape_duration_seconds"), "{{instance}}", "s"),
        _graph("Time that the incidents are behind", judged, "behind", "s"),
        _graph("Replicas that show incidents", showing, "replicas"),
    ]
    board = _board("service", "service", "6h")
    for number, panel in enumerate(panels, 1):
        board.with_panel(panel.id(number))
    return board
