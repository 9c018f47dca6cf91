"""Takes every measurement on every broker, in interleaved rounds, and prints the report."""

import os
import platform
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import BenchError, process
from .brokers import Broker
from .options import Options, parse
from .results import Results, Target


@dataclass(frozen=True)
class Row:
    """A measurement. Each time, it gets a fresh broker."""

    name: str
    measure: Callable[[Broker, Results], None]
    applies_to: Callable[[type[Broker]], bool] = lambda _: True
    max_rounds: int = sys.maxsize
    wrapper: Callable[[], Sequence[str]] = tuple


def main(
    about: str,
    kinds: Sequence[type[Broker]],
    rows: Sequence[Row],
    targets: Callable[[Options], list[Target]],
    rounds: int,
) -> int:
    """Returns 1 if a measurement failed. A missed target is a result, and no failure."""
    # Unwind, so that the brokers are stopped and their folders removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The brokers inherit this, and need it for thousands of connections.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    try:
        names = [kind.name.lower() for kind in kinds]
        options = parse(about, [row.name for row in rows], names, rounds)
        results = Results([kind for kind in kinds if kind.name.lower() in options.brokers])
        setting = describe(options, results.brokers)
    except (BenchError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    failures: list[str] = []
    try:
        measure([row for row in rows if row.name in options.rows], options, results, failures)
    except KeyboardInterrupt:
        failures.append("The run was interrupted.")
    print(setting)
    results.print_targets(targets(options))
    results.print_figures()
    if failures:
        print("\n### Failures\n", *(f"- {failure}" for failure in failures), sep="\n")
    return 1 if failures else 0


def measure(rows: Sequence[Row], options: Options, results: Results, failures: list[str]) -> None:
    kinds = list(results.brokers)
    for done in range(options.rounds):
        for row in (row for row in rows if done < row.max_rounds):
            for kind in filter(row.applies_to, kinds):
                step = f"Round {done + 1}, {row.name}, {kind.name}"
                print(step, file=sys.stderr)
                try:
                    with kind.running(options, row.wrapper()) as broker:
                        row.measure(broker, results)
                except BenchError as error:
                    print(f"  failed: {error}", file=sys.stderr)
                    failures.append(f"{step}: {error}")
        # Take turns at going first.
        kinds.append(kinds.pop(0))


def describe(options: Options, kinds: Sequence[type[Broker]]) -> str:
    cpu = process.fields(Path("/proc/cpuinfo"))
    model = cpu.get("model name") or cpu.get("Model") or platform.machine()
    memory_gib = process.number(Path("/proc/meminfo"), "MemTotal") / (1 << 20)
    disk = subprocess.check_output(["df", "--output=fstype", options.data_dir], text=True).split()
    versions = ", ".join(f"{kind.name} {kind.version(options)}" for kind in kinds)
    return (
        f"{versions}, on loopback. MoteMQ has `{options.durability}` durability. The column"
        " `MoteMQ` is its native protocol, and the others are MQTT 3.1.1.\n"
        f"{model}, {len(os.sched_getaffinity(0))} cores shared with the load,"
        f" {memory_gib:.1f} GiB, Linux {platform.release()}, {disk[-1]}."
        f" Load average at the start: {os.getloadavg()[0]:.2f}.\n"
        f"Rounds: {options.rounds}, interleaved, with timed runs of {options.seconds:g} s."
        " A cell is the median, then the lowest and highest where they differ."
        " Payloads are 64 bytes unless stated."
    )
