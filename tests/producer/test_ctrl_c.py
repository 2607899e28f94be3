"""Ctrl-C is ABORTED with the code 130, which does not page. SIGTERM never is."""

import asyncio
import signal
import subprocess
import sys
from signal import SIGHUP, SIGINT, SIGTERM

import pytest

from etl_ledger import Ledger
from tests.support import COMMAND, published

pytestmark = pytest.mark.usefixtures("topics")


@pytest.fixture(autouse=True)
def _pythons_own_handlers():
    before = signal.signal(SIGINT, signal.default_int_handler), signal.signal(SIGTERM, signal.SIG_DFL)
    yield
    signal.signal(SIGINT, before[0])
    signal.signal(SIGTERM, before[1])


def ends():
    return [(event.status, event.status_code) for event in published() if event.status != "STARTED"]


def interrupt(*_):
    raise KeyboardInterrupt


def test_in_a_step_of_a_nested_run():
    with pytest.raises(KeyboardInterrupt), Ledger().run("j") as run, run.child("c") as child, child.step("s"):
        signal.raise_signal(SIGINT)
    assert ends() == [("ABORTED", 130)] * 3


@pytest.mark.parametrize("instead", [SystemExit(1), RuntimeError("in the clean-up")], ids=repr)
def test_when_the_job_raises_something_else_for_it(instead):
    def work():
        try:
            signal.raise_signal(SIGINT)
        except KeyboardInterrupt:
            raise instead from None

    with pytest.raises(type(instead)), Ledger().run("j"):
        work()
    assert ends() == [("ABORTED", 130)]


@pytest.mark.parametrize(("ctrl_c", "code"), [(True, 130), (False, None)])
def test_asyncio_cancels_its_task_for_it_and_for_other_reasons(ctrl_c, code):
    async def main():
        with Ledger().run("j") as run, run.step("s"):
            signal.raise_signal(SIGINT) if ctrl_c else asyncio.current_task().cancel()
            await asyncio.sleep(60)

    with pytest.raises(KeyboardInterrupt if ctrl_c else asyncio.CancelledError):
        asyncio.run(main())
    assert ends() == [("ABORTED", code)] * 2
    assert signal.getsignal(SIGINT) is signal.default_int_handler


def test_a_job_that_carries_on_after_it_can_still_fail():
    def work():
        signal.raise_signal(SIGINT)
        raise ValueError

    signal.signal(SIGINT, lambda *_: None)
    with pytest.raises(ValueError, match=r"^$"), Ledger().run("j"):
        work()
    assert ends() == [("FAILED", None)]


@pytest.mark.parametrize("inside", [False, True], ids=["set before the run", "set inside it"])
@pytest.mark.parametrize("handler", [signal.default_int_handler, interrupt, lambda *_: sys.exit(130)])
def test_sigterm_is_not_taken_for_it_whatever_its_handler_raises(handler, inside):
    def work():
        if inside:
            signal.signal(SIGTERM, handler)
        signal.raise_signal(SIGTERM)

    if not inside:
        signal.signal(SIGTERM, handler)
    with pytest.raises((KeyboardInterrupt, SystemExit)), Ledger().run("j"):
        work()
    (end,) = ends()
    assert end[0] in ("ABORTED", "FAILED")
    assert end != ("ABORTED", 130)


@pytest.mark.parametrize(
    ("trap", "number", "exit_code", "reported", "message"),
    [
        (":", SIGINT, -SIGINT, 130, "killed by SIGINT"),
        ("trap 'exit 2' INT", SIGINT, 2, 130, "exit code 2"),
        ("trap 'exit 130' TERM", SIGTERM, 130, 143, "exit code 130"),
        ("trap 'exit 130' HUP", SIGHUP, 130, 129, "exit code 130"),
    ],
)
def test_the_command_keeps_its_own_exit_code(trap, number, exit_code, reported, message):
    script = f"{trap}; echo up; while :; do sleep 0.1; done"
    command = [COMMAND, "run", "--job", "n", "--no-stderr", "--", "sh", "-c", script]
    before = signal.signal(SIGHUP, signal.SIG_DFL)  # under nohup it would be ignored
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as job:
        signal.signal(SIGHUP, before)
        job.stdout.readline()
        job.send_signal(number)
        assert job.wait(60) == exit_code
    assert (ends(), published()[-1].message) == ([("ABORTED", reported)], message)
