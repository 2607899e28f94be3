"""What several benchmarks share: their size, their repeats, and what processes have used."""

import os
import statistics
from contextlib import suppress
from pathlib import Path

SCALE = float(os.environ.get("BENCH_SCALE", "1"))  # of every size; the targets hold for 1
REPEATS = int(os.environ.get("BENCH_REPEATS", "3"))
SERVERS = {}  # the first process of Kafka and of PostgreSQL, by name


def medians(runs):
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def _family(pid):
    """The process and all below it, each with its fields of /proc/PID/stat from the state on."""
    stats = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            stats[int(file.parent.name)] = file.read_text().rpartition(")")[2].split()
    family = [pid]
    for parent in family:
        family += [child for child, fields in stats.items() if int(fields[1]) == parent]
    return {member: stats[member] for member in family}


def cpu_seconds(pid):
    """With those of its children, alive or not."""
    return sum(int(ticks) for fields in _family(pid).values() for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pid):
    """The sum of its own peak and its children's."""
    lines = [line for member in _family(pid) for line in Path(f"/proc/{member}/status").read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 10**6
