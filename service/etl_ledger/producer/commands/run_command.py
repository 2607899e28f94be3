"""Any command as a run. Its output, its signals and its exit code pass through."""

import os
import re
import shutil
import signal
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from etl_ledger.adapters import spark_submit
from etl_ledger.events.hiding import without_secrets
from etl_ledger.producer.commands.exported import exported
from etl_ledger.producer.commands.process_group import first_line
from etl_ledger.producer.commands.supervisor import Ended, Supervisor, tail
from etl_ledger.producer.run import Run

# It is no setting, so its name is outside theirs. It tells a command in the run which files are older than the run.
RUN_STARTED = "_ETL_LEDGER_RUN_STARTED"
_AIRFLOWS_SKIP = 99
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")


def run_command(run: Run, command: Sequence[str], success_codes: Collection[int], *, keep_stderr: bool) -> int:
    """Give the command's exit code, or the negative of the signal that killed it."""
    environment = environment_in(run)
    with run:
        return supervise(run, command, environment, success_codes, keep_stderr=keep_stderr).code


def environment_in(run: Run) -> dict[str, str]:
    """For a command that will report into the run. Call it before the run starts."""
    environment = os.environ | exported(run)
    if not run.contribution.joined:
        environment[RUN_STARTED] = datetime.now(UTC).isoformat()
    run.contribution.shared = True
    return environment


def supervise(
    run: Run,
    command: Sequence[str],
    environment: Mapping[str, str],
    success_codes: Collection[int],
    *,
    keep_stderr: bool,
) -> Ended:
    """Run the command, and have the run end as it did."""
    streams = ["stderr", "stdout"] if spark_submit.is_in(command) else ["stderr"]
    try:
        ended = Supervisor().run(command, environment, success_codes, keep=streams if keep_stderr else [])
    except OSError as error:
        return Ended(report_not_started(run, command, error))
    ended = heeding_repair(run, ended)
    if ended.code in success_codes:
        run.end_as("SUCCEEDED", status_code=ended.code)
    elif ended.code == _AIRFLOWS_SKIP and "AIRFLOW_CTX_TASK_ID" in os.environ:
        run.end_as("SKIPPED", f"{ended.how}, by which an Airflow task skips itself", status_code=ended.code)
    else:
        _report_failure(run, command, ended)
    return ended


def heeding_repair(run: Run, ended: Ended) -> Ended:
    """A command that was given the true values of redacted columns may have printed them."""
    return ended._replace(redacts=True) if run.taken and run.taken.hidden else ended


def report_not_started(run: Run, command: Sequence[str], error: OSError) -> int:
    """Give the exit code that a shell would."""
    code = 127 if isinstance(error, FileNotFoundError) else 126
    message = f"cannot run {command[0]}: {_why_not(command, error)}"
    print(f"etl-ledger: {message}", file=sys.stderr)
    run.fail(message, status_code=code)
    return code


def _line_endings(command: Sequence[str]) -> str | None:
    """A shell takes the carriage return for a part of each line's last word, and its errors do not say so."""
    scripts = [word for word in command[1:] if not word.startswith("-")][:1]
    for script in [command[0], *(scripts if os.path.basename(command[0]) in _SHELLS else ())]:
        line = first_line(script)
        if line.endswith(b"\r\n"):
            return f"{script} has Windows line endings (CRLF); convert it, as with dos2unix"
    return None


def _why_not(command: Sequence[str], error: OSError) -> str | None:
    line = first_line(command[0])
    if isinstance(error, FileNotFoundError) and line.startswith(b"#!") and shutil.which(command[0]):
        interpreter = line[2:].decode(errors="replace").strip().partition(" ")[0]
        return _line_endings(command) or f"its interpreter {interpreter} does not exist"
    return error.strerror


def _report_failure(run: Run, command: Sequence[str], ended: Ended) -> None:
    trace = tail(ended.stderr)
    lines = trace.splitlines()
    telling = next((line for line in reversed(lines) if re.search(r"(?i)error\b|exception\b|fatal", line)), None)
    if spark_submit.is_in(command) and (found := spark_submit.exception(ended.stdout, ended.stderr)):
        telling, trace = without_secrets(found[0]), tail(found[1])
    said = (telling or (lines[-1] if lines else "")).strip()[:1000]
    if ended.redacts:
        trace, said = "", "its standard error is left out, since the job redacts"
    if not ended.stopped_by and (cause := _line_endings(command)):
        print(f"etl-ledger: {cause}", file=sys.stderr)
        said = f"{cause}: {said}" if said else cause
    message = f"{ended.how}: {said}" if said else ended.how
    run.end_as(ended.failure, message, status_code=ended.status_code, stack_trace=trace or None)


def exit_as(code: int) -> None:
    """End this process as the command ended, so that whoever started us sees no difference."""
    if code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core dump must not overwrite the command's
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code if code >= 0 else 128 - code)
