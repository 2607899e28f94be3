"""The `demo` command."""

import os
import shlex
import shutil
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from etl_ledger.cli.output import print_table

if TYPE_CHECKING:
    from etl_ledger.demo.stack import Demo

app = typer.Typer()


@app.command(rich_help_panel="Run the service")
def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit after showing what landed, and repairing a row.")] = False,
) -> None:
    """See it work, with nothing to set up: an embedded broker, SQLite, three little jobs and the console."""
    from etl_ledger.demo.stack import running

    with running(once=once) as stack:
        print("Running three jobs: each publishes Avro to an embedded Kafka broker, and the service stores it.")
        if runs := stack.run_jobs():
            _print_results(stack, runs)
            if once:
                _go_through_the_loop(stack)
            else:
                stack.keep_repairing(lambda error: print(f"etl-ledger: a repair failed: {error}", file=sys.stderr))
                _print_next_steps(stack)


def _print_results(stack: "Demo", runs: list[Any]) -> None:
    from etl_ledger.reports import formatting

    print("\nThe control table, job_control:\n")
    print_table(
        ["job", "status", "read", "written", "rejected", "message"],
        ([r.job, r.status, r.rows_read, r.rows_written, r.rows_rejected, formatting.brief(r.message)] for r in runs),
    )
    rejects = stack.rejects_since(runs[0].first_event_at)
    print("\nThe rejects table:\n")
    causes = ([f"{error['code']} ({error['field']})" for error in r.errors] for r in rejects)
    print_table(
        ["job", "step", "key", "errors"],
        (
            [r.job, r.step, formatting.key_text(r.record_key), ", ".join(own)]
            for r, own in zip(rejects, causes, strict=True)
        ),
    )
    print("\nSome of /metrics:\n")
    print(*stack.sample_metrics(), sep="\n", flush=True)


def _go_through_the_loop(stack: "Demo") -> None:
    print("\nOrder 1077 has the amount 12,90. Sending it back with 12.90, and running the repair of load_orders:\n")
    if repaired := stack.correct_and_repair("1077", {"amount": "12.90"}):
        r = repaired.run
        print_table(
            ["job", "kind", "status", "read", "written", "rejected"],
            [[r.job, r.run_kind, r.status, r.rows_read, r.rows_written, r.rows_rejected]],
        )
        print(f"\nThe warehouse has: {', '.join(repaired.order or ['no such order'])}")
        print(f"Its bad record is {repaired.record_state}.")


def _print_next_steps(stack: "Demo") -> None:
    # Outside an activated environment, the bare name would not be found.
    command = "etl-ledger" if shutil.which("etl-ledger") else shlex.quote(os.path.abspath(sys.argv[0]))
    lines = [
        *([f"unset {' '.join(stack.to_unset)}"] if stack.to_unset else []),
        *(f"export {name}={shlex.quote(value)}" for name, value in stack.to_export.items()),
        f"{command} explain load_shipments",
        f"{command} run --job my_job -- echo hello",
    ]
    print("\nTo look closer, or to report a job of your own, in another terminal:\n")
    print(*(f"  {line}" for line in lines), sep="\n")
    print(f"\nThe console, with a fortnight of generated history:  {stack.service.url}")
    print(f"Correct one of load_orders' bad rows there, and send it back:  {stack.service.url}/records?job=load_orders")
    print("The demo then runs that job's repair, which loads the row and resolves its record.")
    print("Ctrl-C stops the demo and deletes its data.", flush=True)
