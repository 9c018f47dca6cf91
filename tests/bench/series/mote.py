"""MoteMQ as a store of readings."""

import json
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from harness import BenchError, mqtt
from harness.brokers import Broker
from harness.results import Results
from harness.site import PASSWORD, DefaultMoteMQ

from .readings import Reading
from .store import Chart, Store, files_under

# Readings say when they were taken, which can be years ago.
DATED = ('history.time_field = "time"', 'history.retention = "36500d"')
OFF = "history.topics = []"
CONNACK = b"\x20\x02\x00\x00"


class Mote(Store, DefaultMoteMQ):
    """It gets JSON over MQTT at QoS 0, so that the journal has nothing to write."""

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {PASSWORD}"}

    def send(self, readings: Sequence[Reading]) -> None:
        self.publish(encode(readings))

    def publish(self, packets: bytes) -> None:
        with mqtt.connect(self, mqtt.hello("sensors") + packets + mqtt.PING) as connection:
            if mqtt.receive(connection, len(CONNACK + mqtt.PONG)) != CONNACK + mqtt.PONG:
                raise BenchError("a publish was refused")

    def settle(self) -> None:
        self.flush()
        self.check_nothing_skipped()

    def flush(self) -> None:
        self.request("POST", "/api/v1/snapshot")

    def check_nothing_skipped(self) -> None:
        history = self.status()["history"]
        if faults := history["skipped"] or history.get("trouble") or history["damaged"]:
            raise BenchError(f"the history did not keep everything: {faults}")

    def status(self) -> Any:
        return json.loads(self.request("GET", "/api/v1/status"))

    def files(self) -> Iterable[Path]:
        return files_under(self.folder / "data/history")

    def chart_path(self, chart: Chart) -> str:
        series = {"topic": chart.topic, "field": chart.field}
        times = {"from": chart.start, "to": chart.end, "step": chart.step}
        return "/api/v1/readings?" + urlencode(series | times)

    def count_steps(self, answer: bytes) -> int:
        return len(json.loads(answer))

    def read_all(self) -> list[dict[str, Any]]:
        answer = self.request("GET", "/api/v1/readings?topic=%23&from=0")
        rows: list[dict[str, Any]] = json.loads(answer, parse_float=Decimal)
        return rows


class DatedMote(Mote):
    """It always has the settings that readings from the past need."""

    def configure(self) -> list[str]:
        self.settings = list(dict.fromkeys([*DATED, *self.settings]))
        return super().configure()


def encode(readings: Iterable[Reading]) -> bytes:
    packets = []
    for time, topic, values in readings:
        members = "".join([f',"{field}":{value}' for field, value in values.items()])
        packets.append(mqtt.publish(topic, f'{{"time":{time}{members}}}'.encode()))
    return b"".join(packets)


def is_mote(kind: type[Broker]) -> bool:
    return issubclass(kind, Mote)


def on_mote(measure: Callable[[Mote, Results], None]) -> Callable[[Broker, Results], None]:
    """As `on_store`, for the rows that only MoteMQ takes part in."""

    def narrowed(broker: Broker, results: Results) -> None:
        assert isinstance(broker, Mote)
        measure(broker, results)

    return narrowed
