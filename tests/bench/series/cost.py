"""What the history costs those who do not ask for it: in a flood, and in the binary."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from harness import BenchError, mqtt, process
from harness.brokers import Broker
from harness.load import bench
from harness.results import Figure, Results, Target
from harness.runner import Row

from .mote import CONNACK, OFF, DatedMote, Mote, is_mote
from .readings import sensors

# Many short runs in turn see the same noise, where a few long ones would not.
TURNS, SECONDS = 45, 0.06
WINDOW = 1000
SUBACK = b"\x90\x03\x00\x01\x00"
DEFAULTS, NO_TOPICS, NO_FEATURE = "the defaults", "`history.topics = []`", "no such feature"
BINARY = Figure("The binary", "kB that the feature adds")


@dataclass(frozen=True)
class Flood:
    name: str
    # Returns how many messages it has published.
    run: Callable[[Broker], int]

    def loss(self, base: str) -> Figure:
        return Figure(f"Flood: {self.name}", f"Percent lost against {base}")

    def cpu_ns(self, broker: Broker) -> float:
        before = process.exact_cpu_seconds(broker.pid)
        count = self.run(broker)
        return 1e9 * (process.exact_cpu_seconds(broker.pid) - before) / count


def by_bench(*flags: str) -> Callable[[Broker], int]:
    duration = f"--duration={round(1000 * SECONDS)}ms"
    return lambda broker: int(bench(broker, *flags, duration)["published"])


def over_mqtt(topics: int, payload: str) -> Callable[[Broker], int]:
    """`motemq bench` sends random bytes, which the history soon gives up on. These it records."""
    names = sensors(topics)
    window = b"".join(
        mqtt.publish(names[index % topics], (payload % (20 + index / 100)).encode())
        for index in range(WINDOW)
    )

    def run(broker: Broker) -> int:
        with (
            mqtt.connect(broker, mqtt.hello("in") + mqtt.subscribe("site/#")) as subscriber,
            mqtt.connect(broker, mqtt.hello("out")) as publisher,
        ):
            if mqtt.receive(subscriber, len(CONNACK + SUBACK)) != CONNACK + SUBACK:
                raise BenchError("the subscription was refused")
            count, end = 0, time.monotonic() + SECONDS
            while time.monotonic() < end:
                publisher.sendall(window)
                mqtt.receive(subscriber, len(window))
                count += WINDOW
        return count

    return run


JSON = '{"temperature":%.2f,"humidity":41.5,"battery":97,"state":"ON"}'
FLOODS = [
    Flood("`motemq bench`, one to one", by_bench()),
    Flood("`motemq bench`, fan-in", by_bench("--scenario=fan-in")),
    Flood("a number on one topic, over MQTT", over_mqtt(1, "%.2f")),
    Flood("JSON on one topic, over MQTT", over_mqtt(1, JSON)),
    Flood("JSON on 200 topics, over MQTT", over_mqtt(200, JSON)),
]


@dataclass(frozen=True)
class Cost:
    # A binary that was built without the feature.
    without: Path | None

    def floods(self, column: Broker, results: Results) -> None:
        """The loss is in messages for each second of the broker's CPU time."""
        with ExitStack() as stack:
            options = column.options
            setups = {DEFAULTS: options, NO_TOPICS: options}
            if self.without:
                setups[NO_FEATURE] = replace(options, binary=self.without)
            brokers = {name: stack.enter_context(Mote.running(it)) for name, it in setups.items()}
            brokers[NO_TOPICS].restart(OFF)
            for flood in FLOODS:
                times = take_turns(flood, brokers)
                for name, own in times.items():
                    figure = Figure(flood.loss(name).table, f"CPU ns for a message, with {name}")
                    results.add(figure, column, median(own))
                recording = times.pop(DEFAULTS)
                for name, own in times.items():
                    ratio = median(base / it for base, it in zip(own, recording, strict=True))
                    results.add(flood.loss(name), column, 100 * (1 - ratio))

    def binary(self, column: Broker, results: Results) -> None:
        if self.without:
            added = column.options.binary.stat().st_size - self.without.stat().st_size
            results.add(BINARY, column, added / 1000)

    def rows(self) -> list[Row]:
        return [
            Row("flood", self.floods, is_mote),
            Row("binary", self.binary, is_mote, max_rounds=1),
        ]


def take_turns(flood: Flood, brokers: dict[str, Broker]) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in brokers}
    order = list(brokers)
    for _ in range(TURNS):
        for name in order:
            times[name].append(flood.cpu_ns(brokers[name]))
        order.append(order.pop(0))
    return times


TARGETS = [
    *(
        Target(f"{figure.table}. {figure.label}", figure, at_most=5, of=DatedMote)
        for flood in FLOODS
        for figure in (flood.loss(NO_TOPICS), flood.loss(NO_FEATURE))
    ),
    Target(BINARY.label, BINARY, at_most=200, of=DatedMote),
]
