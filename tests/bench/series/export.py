"""Whether other clients notice that a year of readings is being exported."""

import http.client
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

from harness import BenchError, process
from harness.brokers import HOST
from harness.results import Figure, Results, Target
from harness.runner import Row

from .mote import DatedMote, Mote, is_mote, on_mote
from .readings import DAY, SECOND, made_up, sensors
from .store import PATIENCE_SECONDS

YEAR, PERIOD = 365 * DAY, 10 * SECOND
TURNS = 8
TABLE = f"A year of one series, {YEAR // PERIOD:,} readings, exported as CSV {TURNS} times"
ADDED = Figure(TABLE, "Added to a ping's 99th percentile, in ms")


def measure(mote: Mote, results: Results) -> None:
    """Exports take turns with pauses of the same length, so that noise falls on both."""

    def add(label: str, value: float) -> None:
        results.add(Figure(TABLE, label), mote, value)

    mote.load(made_up(sensors(1), PERIOD, YEAR))
    mote.settle()
    mote.stop()
    mote.start()
    busy: list[float] = []
    quiet: list[float] = []
    # A thread would keep the pings waiting for Python's lock.
    with ProcessPoolExecutor(1) as pool:
        for _ in range(TURNS):
            export = pool.submit(download, mote.other_port, mote.headers())
            busy += ping_times_ms(mote, export.done)
            lines, seconds = export.result()
            if lines != 1 + YEAR // PERIOD:
                raise BenchError(f"the export has {lines:,} lines")
            add("Seconds for an export", seconds)
            quiet += ping_times_ms(mote, after(seconds))
    for name, times in (("during an export", busy), ("otherwise", quiet)):
        add(f"Pings {name}", len(times))
        add(f"Median {name}, in ms", percentile(times, 50))
        add(f"99th percentile {name}, in ms", percentile(times, 99))
    add(ADDED.label, percentile(busy, 99) - percentile(quiet, 99))
    add("Peak RSS, in MiB", process.peak_rss_bytes(mote.pid) / process.MIB)


def download(port: int, headers: dict[str, str]) -> tuple[int, float]:
    """Returns the lines and the seconds."""
    lines, began = 0, time.monotonic()
    with closing(http.client.HTTPConnection(HOST, port, PATIENCE_SECONDS)) as connection:
        connection.request("GET", "/api/v1/readings?topic=%23&from=0&format=csv", headers=headers)
        response = connection.getresponse()
        while part := response.read(1 << 16):
            lines += part.count(b"\n")
    return lines, time.monotonic() - began


def ping_times_ms(mote: Mote, done: Callable[[], bool]) -> list[float]:
    """The pings are spaced out, so that quick ones cannot outnumber a stall."""
    times: list[float] = []
    with mote.connect() as connection:
        while not times or not done():
            began = time.monotonic()
            mote.exchange_ping(connection)
            times.append(1000 * (time.monotonic() - began))
            time.sleep(0.003)
    return times


def after(seconds: float) -> Callable[[], bool]:
    end = time.monotonic() + seconds
    return lambda: time.monotonic() > end


def percentile(values: list[float], percent: int) -> float:
    return sorted(values)[len(values) * percent // 100]


ROWS = [Row("export", on_mote(measure), is_mote, max_rounds=1)]
TARGETS = [Target(f"A year's export. {ADDED.label}", ADDED, at_most=2, of=DatedMote)]
