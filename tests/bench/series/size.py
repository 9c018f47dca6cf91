"""Bytes on disk for a number of a real data set, and whether each comes back exactly."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path

from harness.results import Figure, Results, Target
from harness.runner import Row

from .mote import DatedMote, Mote, is_mote, on_mote
from .peers import VictoriaMetrics
from .readings import FLUSH, MINUTE, WEEK, Reading, by_flush, from_file
from .store import Chart, Store, on_store

MOST_BYTES = 1.3
KEEP_ALL = 'history.interval = "0s"'
BULK, TRICKLE = "loaded at once", "as a trickle"
BYTES = "Bytes for a number"
WRONG = "Numbers lost, changed or added after a restart"
CHART = "The last week of the largest series in 500 steps, in ms"


@dataclass(frozen=True)
class DataSet:
    path: Path
    # A trickle that would need more flushes has longer ones.
    most_flushes: int

    @cached_property
    def readings(self) -> list[Reading]:
        return from_file(self.path)

    @cached_property
    def numbers(self) -> dict[tuple[str, str, int], Decimal]:
        return {
            (topic, field, time): Decimal(value)
            for time, topic, values in self.readings
            for field, value in values.items()
        }

    def figure(self, manner: str, label: str) -> Figure:
        return Figure(f"`{self.path.name}`, {manner}", label)

    def bulk(self, store: Store, results: Results) -> None:
        if isinstance(store, Mote):
            store.restart(KEEP_ALL)
        store.load(self.readings)
        store.settle()
        self.report(store, results, BULK)

    def trickle(self, mote: Mote, results: Results) -> None:
        mote.restart(KEEP_ALL)
        batches = list(by_flush(self.readings))
        joined = math.ceil(len(batches) / self.most_flushes)
        starts = range(0, len(batches), joined)
        for start in starts:
            mote.send([each for batch in batches[start : start + joined] for each in batch])
            mote.flush()
        mote.check_nothing_skipped()
        self.report(mote, results, TRICKLE)
        results.add(self.figure(TRICKLE, "Flushes"), mote, len(starts))
        results.add(
            self.figure(TRICKLE, "Minutes of readings in each"), mote, joined * FLUSH / MINUTE
        )

    def report(self, store: Store, results: Results, manner: str) -> None:
        def add(label: str, value: float) -> None:
            results.add(self.figure(manner, label), store, value)

        milliseconds, steps = store.time_chart(self.last_week())
        store.stop()
        files, count = [path.stat() for path in store.files()], len(self.numbers)
        add("Numbers", count)
        add(BYTES, sum(file.st_size for file in files) / count)
        add("The same in the disk's whole blocks", sum(512 * f.st_blocks for f in files) / count)
        add("Files", len(files))
        add(CHART, milliseconds)
        add("Steps that have a value", steps)
        if isinstance(store, Mote):
            store.start()
            add(WRONG, self.count_wrong(store))

    def last_week(self) -> Chart:
        (topic, field), _ = Counter(key[:2] for key in self.numbers).most_common(1)[0]
        end = max(key[2] for key in self.numbers if key[:2] == (topic, field))
        return Chart(topic, field, end - WEEK, end)

    def count_wrong(self, mote: Mote) -> int:
        """Compares decimals, so 20.40 is 20.4, but no rounding goes unseen."""
        owed, wrong = dict(self.numbers), 0
        for row in mote.read_all():
            key = (row["topic"], row["field"], row["time"])
            wrong += key not in owed or owed.pop(key) != row["value"]
        return wrong + len(owed)


def rows(sets: Sequence[DataSet]) -> list[Row]:
    return [
        *(Row("size", on_store(each.bulk), max_rounds=1) for each in sets),
        *(Row("trickle", on_mote(each.trickle), is_mote, max_rounds=1) for each in sets),
    ]


def targets(sets: Sequence[DataSet]) -> list[Target]:
    found = []
    for each in sets:
        for manner in (BULK, TRICKLE):
            for label, most in ((BYTES, MOST_BYTES), (WRONG, 0)):
                figure = each.figure(manner, label)
                found.append(Target(f"{figure.table}. {label}", figure, None, most, of=DatedMote))
        chart = each.figure(BULK, CHART)
        label = f"`{each.path.name}`. A week's chart, times VictoriaMetrics'"
        found.append(Target(label, chart, None, 1, (chart, VictoriaMetrics), DatedMote))
    return found
