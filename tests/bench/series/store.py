"""What the benchmark asks of a program that stores readings."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path
from statistics import median

from harness import BenchError
from harness.brokers import HOST, Broker
from harness.results import Results

from .readings import Reading

PATIENCE_SECONDS = 120
BATCH = 5000
STEPS = 500
REPEATS = 41


@dataclass(frozen=True)
class Chart:
    """One series over a range of time, in `STEPS` steps."""

    topic: str
    field: str
    start: int
    end: int

    @property
    def step(self) -> int:
        return (self.end - self.start) // STEPS


class Store(Broker):
    """The harness starts and stops it as it does a broker. It serves HTTP on `other_port`."""

    @abstractmethod
    def send(self, readings: Sequence[Reading]) -> None:
        """Returns once the store has taken them."""

    @abstractmethod
    def settle(self) -> None:
        """Has everything written, and merged as far as the store will."""

    @abstractmethod
    def files(self) -> Iterable[Path]:
        """Those that hold the readings and their index."""

    @abstractmethod
    def chart_path(self, chart: Chart) -> str: ...

    @abstractmethod
    def count_steps(self, answer: bytes) -> int:
        """How many steps of a chart have a value."""

    def headers(self) -> dict[str, str]:
        return {}

    def load(self, readings: Iterable[Reading]) -> None:
        rest = iter(readings)
        while batch := list(islice(rest, BATCH)):
            self.send(batch)

    def time_chart(self, chart: Chart) -> tuple[float, int]:
        """The median milliseconds on an open connection, and how many steps had a value."""
        path, times = self.chart_path(chart), []
        with closing(self.http()) as connection:
            for _ in range(REPEATS):
                began = time.monotonic()
                answer = self._exchange(connection, "GET", path)
                times.append(1000 * (time.monotonic() - began))
        if (steps := self.count_steps(answer)) == 0:
            raise BenchError(f"the chart of {chart.topic} is empty")
        return median(times), steps

    def stop(self) -> None:
        """A clean stop."""
        if self.child is not None:
            self.child.terminate()
            self.child.wait(PATIENCE_SECONDS)

    def http(self) -> HTTPConnection:
        return HTTPConnection(HOST, self.other_port, PATIENCE_SECONDS)

    def request(self, method: str, path: str, body: bytes | None = None) -> bytes:
        with closing(self.http()) as connection:
            return self._exchange(connection, method, path, body)

    def _exchange(
        self, connection: HTTPConnection, method: str, path: str, body: bytes | None = None
    ) -> bytes:
        connection.request(method, path, body, self.headers())
        response = connection.getresponse()
        answer = response.read()
        if response.status >= 300:
            raise BenchError(f"{method} {path}: {response.status} {answer[:200]!r}")
        return answer


def on_store(measure: Callable[[Store, Results], None]) -> Callable[[Broker, Results], None]:
    """Fits a measurement to the harness, which knows only brokers."""

    def narrowed(broker: Broker, results: Results) -> None:
        assert isinstance(broker, Store)
        measure(broker, results)

    return narrowed


def files_under(*folders: Path) -> Iterator[Path]:
    return (path for folder in folders for path in folder.rglob("*") if path.is_file())


def wait_until(done: Callable[[], bool], what: str, pause: float = 0.1) -> None:
    end = time.monotonic() + PATIENCE_SECONDS
    while not done():
        if time.monotonic() > end:
            raise BenchError(f"waited {PATIENCE_SECONDS} s in vain for {what}")
        time.sleep(pause)
