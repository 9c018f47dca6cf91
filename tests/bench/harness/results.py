"""Collects samples, and prints them as Markdown."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from .brokers import Broker, MoteMQ


@dataclass(frozen=True)
class Figure:
    """A row of the table with this title."""

    table: str
    label: str


@dataclass(frozen=True)
class Target:
    """A limit for one of MoteMQ's medians, or for its ratio to the best of some others."""

    label: str
    figure: Figure
    at_least: float | None = None
    at_most: float | None = None
    over: tuple[Figure, *tuple[type[Broker], ...]] | None = None
    of: type[Broker] = MoteMQ


class Results:
    def __init__(self, brokers: Sequence[type[Broker]]) -> None:
        self.brokers = brokers
        self.samples: dict[Figure, dict[type[Broker], list[float]]] = defaultdict(dict)

    def add(self, figure: Figure, broker: Broker, value: float) -> None:
        self.samples[figure].setdefault(type(broker), []).append(value)

    def median(self, figure: Figure, broker: type[Broker]) -> float | None:
        values = self.samples.get(figure, {}).get(broker)
        return median(values) if values else None

    def print_figures(self) -> None:
        for title in dict.fromkeys(figure.table for figure in self.samples):
            rows = [
                [figure.label, *(spread(values.get(broker, [])) for broker in self.brokers)]
                for figure, values in self.samples.items()
                if figure.table == title
            ]
            print_table(title, ["", *(broker.name for broker in self.brokers)], rows)

    def print_targets(self, targets: Iterable[Target]) -> None:
        rows = []
        for target in targets:
            least, most = target.at_least, target.at_most
            limit = f"at least {least:,.10g}" if most is None else f"at most {most:,.10g}"
            value = self.median(target.figure, target.of)
            base: float | None = 1.0
            if target.over:
                figure, *others = target.over
                medians = filter(None, (self.median(figure, other) for other in others))
                base = (max if most is None else min)(medians, default=None)
            if value is None or not base:
                rows.append([target.label, limit, "", "not measured"])
                continue
            value /= base
            met = (least is None or value >= least) and (most is None or value <= most)
            rows.append([target.label, limit, rounded(value), "met" if met else "**missed**"])
        if rows:
            print_table("Targets", ["", "Target", "MoteMQ", ""], rows)


def spread(values: Sequence[float]) -> str:
    if not values:
        return ""
    middle, low, high = map(rounded, (median(values), min(values), max(values)))
    return middle if low == high else f"{middle} ({low} to {high})"


def rounded(value: float) -> str:
    """Three digits, but never an exponent."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 4):.3g}"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")
