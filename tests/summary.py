"""The last lines of a run: which tests this machine could not run in full, and what to install."""

from collections import Counter

import pytest


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish(session):
    result = yield  # so that these lines come after pytest's own
    terminal = session.config.pluginmanager.get_plugin("terminalreporter")
    skipped = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in terminal.stats.get("skipped", []))
    ran = [report for word in ("passed", "failed") for report in terminal.stats.get(word, [])]
    stand_ins = Counter(note for report in ran for note in set(report.user_properties))
    lines = [f"{count} skipped: {reason}" for reason, count in skipped.most_common()]
    lines += [f"{count} {how}: {reason}" for (how, reason), count in sorted(stand_ins.items())]
    if lines:
        terminal.write_line("Not everything was tested on this machine:", yellow=True, bold=True)
    for line in lines:
        terminal.write_line(f"  {line}", yellow=True)
    return result
