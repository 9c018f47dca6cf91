"""The time of a chart and the memory, and both at ten times the series and ten times the span."""

import heapq
from dataclasses import dataclass

from harness import process
from harness.results import Figure, Results, Target
from harness.runner import Row

from .mote import DatedMote, Mote
from .peers import VictoriaMetrics
from .readings import DAY, FIELD, HOUR, SECOND, WEEK, end, made_up, sensors
from .store import Chart, Store, on_store

# It sorts among the others, so that it lies in the middle of each file.
CHARTED = "site/room14/charted"
PEAK = "Peak RSS while loading, in MiB"
OF_BUDGET = "Peak RSS, in percent of memory.budget"
A_WEEK = "A week in 500 steps, in ms"


@dataclass(frozen=True)
class Site:
    """The charted series is read every 10 s, and the others hourly, so that loading is quick."""

    series: int
    days: int

    def figure(self, label: str) -> Figure:
        return Figure(f"{self.series:,} series for {self.days} days", label)

    def measure(self, store: Store, results: Results) -> None:
        def add(label: str, value: float) -> None:
            results.add(self.figure(label), store, value)

        span = self.days * DAY
        others = made_up(sensors(self.series - 1), HOUR, span)
        charted = made_up([CHARTED], 10 * SECOND, span, seed=2)
        store.load(heapq.merge(others, charted, key=lambda each: each.time))
        add(PEAK, process.peak_rss_bytes(store.pid) / process.MIB)
        store.settle()
        ranges = {"A day in 500 steps, in ms": DAY, A_WEEK: WEEK, "All in 500 steps, in ms": span}
        for label, length in ranges.items():
            add(label, store.time_chart(Chart(CHARTED, FIELD, end() - length, end()))[0])
        add("RSS after the charts, in MiB", process.rss_bytes(store.pid) / process.MIB)
        if isinstance(store, Mote):
            budget = store.status()["memory"]["budget_bytes"]
            add(OF_BUDGET, 100 * process.peak_rss_bytes(store.pid) / budget)


SMALL, LARGE = Site(200, 9), Site(2000, 90)
ROWS = [
    Row("chart", on_store(SMALL.measure)),
    Row("tenfold", on_store(LARGE.measure), max_rounds=1),
]
TARGETS = [
    *(
        Target(
            f"{week.table}. A week's chart, times VictoriaMetrics'",
            week,
            at_most=1,
            over=(week, VictoriaMetrics),
            of=DatedMote,
        )
        for week in (SMALL.figure(A_WEEK), LARGE.figure(A_WEEK))
    ),
    Target(f"Tenfold. {OF_BUDGET}", LARGE.figure(OF_BUDGET), at_most=100, of=DatedMote),
    # The range is the same, so the time should be. The factor leaves room for noise.
    Target(
        "Tenfold. A week's chart, times that of the small site",
        LARGE.figure(A_WEEK),
        at_most=2,
        over=(SMALL.figure(A_WEEK), DatedMote),
        of=DatedMote,
    ),
]
