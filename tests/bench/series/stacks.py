"""Two ways to serve a site: take its readings, keep them, chart one, and raise an alert."""

import getpass
import json
import threading
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import TypeVar
from urllib.parse import urlencode

from harness import BenchError
from harness.brokers import HOST, START_SECONDS, Broker, Mosquitto, find
from harness.client import Client, Hello, settle
from harness.options import Options

from .console import SPAN, STEPS, LivePage
from .mote import Mote
from .peers import VictoriaMetrics, locate
from .readings import FIELD, SECOND, Reading, sensors
from .wear import PERIOD, SERIES

TOPICS = sensors(SERIES)
CHARTED = TOPICS[0]
LIMIT = 60
ALERT = f'alert = [{{ name = "hot", filter = "site/#", field = "{FIELD}", above = {LIMIT} }}]'
METRIC = f"reading_{FIELD}"

B = TypeVar("B", bound=Broker)


class Stack(ABC):
    """Its servers and clients last until `cleanup` closes."""

    def __init__(self, options: Options, cleanup: ExitStack) -> None:
        self.options, self.cleanup = options, cleanup
        self.servers: list[Broker] = []
        self.sensors: dict[str, Client] = {}
        # The clients that must be read from.
        self.subscribers: list[Client] = []
        # When the alert first came for each topic, by `monotonic`.
        self.alerts: dict[str, float] = {}

    @abstractmethod
    def tick(self, second: int) -> None:
        """Does what is due in this second of the run."""

    @abstractmethod
    def charted(self) -> int:
        """How many readings the chart has shown."""

    @abstractmethod
    def stored(self) -> dict[str, list[float]]:
        """Each topic's values, in order of time."""

    def start(self, kind: type[B], *settings: str) -> B:
        server = self.cleanup.enter_context(kind.running(self.options, settings=settings))
        assert isinstance(server, kind)
        self.servers.append(server)
        return server

    def connect_sensors(self, broker: Broker) -> None:
        self.sensors = {
            topic: self.connect(broker, topic.replace("/", "-"), 60) for topic in TOPICS
        }

    def subscribe(self, broker: Broker, pattern: str, qos: int) -> Client:
        client = self.connect(broker, "subscriber", 0)
        client.subscribe([pattern], qos)
        if not client.settle() or client.refusals:
            raise BenchError(f"{broker.name} refused a subscription")
        self.subscribers.append(client)
        return client

    def connect(self, broker: Broker, name: str, keep_alive: int) -> Client:
        client = Client(broker.port, Hello(name, keep_alive=keep_alive))
        self.cleanup.callback(client.close)
        if not settle([client]) or not client.accepted:
            raise BenchError(f"{broker.name} refused {name}")
        return client


class MoteStack(Stack):
    def __init__(self, options: Options, cleanup: ExitStack, *settings: str) -> None:
        super().__init__(options, cleanup)
        self.mote = self.start(Mote, ALERT, *settings)
        self.subscribe(self.mote, "motemq/alerts/#", 1).on_message = self._handle_state
        self.connect_sensors(self.mote)
        self.page = cleanup.enter_context(closing(LivePage(self.mote, CHARTED)))

    def tick(self, second: int) -> None:
        self.page.poll()

    def charted(self) -> int:
        return self.page.live_points if self.page.stored_points else 0

    def stored(self) -> dict[str, list[float]]:
        self.mote.check_nothing_skipped()
        values = defaultdict(list)
        for row in self.mote.read_all():
            values[row["topic"]].append(float(row["value"]))
        return values

    def _handle_state(self, _: bytes, payload: bytes) -> None:
        if (state := json.loads(payload))["state"] == "firing":
            self.alerts.setdefault(state["topic"], time.monotonic())


class PeerStack(Stack):
    """The script is its bridge and its Alertmanager, so neither is counted."""

    def __init__(self, options: Options, cleanup: ExitStack, *vmalert_flags: str) -> None:
        super().__init__(options, cleanup)
        self.broker = self.start(DefaultMosquitto)
        self.store = self.start(DefaultVictoriaMetrics)
        self.vmalert = self.start(
            VmAlert,
            f"-datasource.url=http://{HOST}:{self.store.other_port}",
            f"-notifier.url=http://{HOST}:{self._receive_alerts()}",
            *vmalert_flags,
        )
        self._waiting: list[Reading] = []
        self._charted = 0
        self._http = cleanup.enter_context(closing(self.store.http()))
        self.subscribe(self.broker, "site/#", 0).on_message = self._handle_reading
        self.connect_sensors(self.broker)

    def tick(self, second: int) -> None:
        """One write for each round of readings is the least that keeps up with them."""
        if second % (PERIOD // SECOND) == 0:
            self._forward()
            self._refresh_chart()

    def charted(self) -> int:
        return self._charted

    def stored(self) -> dict[str, list[float]]:
        self._forward()
        self.store.request("GET", "/internal/force_flush")
        lines = self.store.request("GET", "/api/v1/export?" + urlencode({"match[]": METRIC}))
        points: dict[str, list[tuple[int, float]]] = defaultdict(list)
        for part in map(json.loads, lines.splitlines()):
            points[part["metric"]["topic"]] += zip(part["timestamps"], part["values"], strict=True)
        # It keeps decimals, and their way back to a float can change the last bit.
        return {topic: [round(y, 6) for _, y in sorted(each)] for topic, each in points.items()}

    def _handle_reading(self, topic: bytes, payload: bytes) -> None:
        values = json.loads(payload, parse_float=str)
        self._waiting.append(Reading(int(time.time() * SECOND), topic.decode(), values))

    def _forward(self) -> None:
        if self._waiting:
            self.store.send(self._waiting)
            self._waiting.clear()

    def _refresh_chart(self) -> None:
        step, now = SPAN // STEPS // SECOND, int(time.time())
        query = f'avg_over_time({METRIC}{{topic="{CHARTED}"}}[{step}s])'
        times = {"start": now - SPAN // SECOND, "end": now, "step": step}
        self._http.request("GET", "/api/v1/query_range?" + urlencode({"query": query, **times}))
        response = self._http.getresponse()
        answer = response.read()
        if response.status != 200:
            raise BenchError(f"the chart's query failed: {answer[:200]!r}")
        self._charted = self.store.count_steps(answer)

    def _receive_alerts(self) -> int:
        """Returns the port."""
        alerts = self.alerts

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                for alert in json.loads(self.rfile.read(int(self.headers["Content-Length"]))):
                    alerts.setdefault(alert["labels"]["topic"], time.monotonic())
                self.send_response_only(200)
                self.end_headers()

        server = self.cleanup.enter_context(HTTPServer((HOST, 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.cleanup.callback(server.shutdown)
        return server.server_port


class DefaultMosquitto(Mosquitto):
    """Debian's settings, and a listener."""

    def configure(self) -> list[str]:
        settings = [f"listener {self.port} {HOST}", "allow_anonymous true", "persistence true"]
        settings.append(f"user {getpass.getuser()}")
        (self.folder / "mosquitto.conf").write_text("\n".join(settings) + "\n")
        return [find("mosquitto"), "-c", "mosquitto.conf"]


class DefaultVictoriaMetrics(VictoriaMetrics):
    def configure(self) -> list[str]:
        return [flag for flag in super().configure() if not flag.startswith("-retentionPeriod")]


class VmAlert(Broker):
    """VictoriaMetrics evaluates no rules by itself. Its settings are flags."""

    name = "vmalert"

    @classmethod
    def version(cls, options: Options) -> str:
        return VictoriaMetrics.version(options)

    def configure(self) -> list[str]:
        rule = {"alert": "hot", "expr": f"{METRIC} > {LIMIT}"}
        groups = {"groups": [{"name": "site", "rules": [rule]}]}
        # JSON is YAML too.
        (self.folder / "rules.yml").write_text(json.dumps(groups))
        program = locate("vmalert", "victoria-metrics")
        return [program, f"-httpListenAddr={HOST}:{self.port}", "-rule=rules.yml", *self.settings]

    def check_health(self) -> None:
        with closing(HTTPConnection(HOST, self.port, START_SECONDS)) as client:
            client.request("GET", "/health")
            if client.getresponse().status != 200:
                raise ConnectionError("not healthy yet")
