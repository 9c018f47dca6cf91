"""Runs `motemq bench`."""

import json
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import BenchError
from .brokers import Broker

Report = dict[str, Any]


class Load:
    """One run of `motemq bench`, which bounds its own time."""

    def __init__(self, child: subprocess.Popen[str]) -> None:
        self.child = child

    def await_connections(self) -> None:
        """Waits until the idle or site scenario has connected."""
        line = self.child.stderr.readline() if self.child.stderr else ""
        if not line.startswith("holding"):
            raise BenchError(line.strip())

    def stop(self) -> Report:
        self.child.send_signal(signal.SIGINT)
        return self.finish()

    def finish(self) -> Report:
        output, errors = self.child.communicate()
        if self.child.returncode != 0:
            raise BenchError(errors.strip() or f"bench ended with {self.child.returncode}")
        report: Report = json.loads(output)
        return report


@contextmanager
def background(broker: Broker, *flags: str, scheme: str | None = None) -> Iterator[Load]:
    """`scheme` may also be a whole URL."""
    url = scheme if scheme and "://" in scheme else broker.url(scheme)
    command = [str(broker.options.binary), "bench", url, "--json", *flags]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as child:
        try:
            yield Load(child)
        finally:
            child.kill()


def bench(broker: Broker, *flags: str, scheme: str | None = None) -> Report:
    with background(broker, *flags, scheme=scheme) as load:
        return load.finish()


def round_trip_us(broker: Broker) -> dict[str, float]:
    """Percentiles of the time from a publisher to a watch, at QoS 0."""
    report = bench(broker, "--scenario=round-trip", broker.options.duration)
    times: dict[str, float] | None = report.get("round_trip_us")
    if times is None:
        raise BenchError("no round trip was completed")
    return times
