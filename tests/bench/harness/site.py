"""A broker under load: the things that clients do to it, and what it says about itself."""

import argparse
import http.client
import json
import resource
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from . import BenchError
from .brokers import HOST, Broker, MoteMQ
from .client import TIMEOUT, Client, Hello, Message, pump, settle
from .options import ROOT, Options, build

PASSWORD = "a password for the benchmarks"
ACCOUNT = ("site", "a secret for the benchmarks")
WITH_ACCOUNT = f'account.{ACCOUNT[0]}.secret = "{ACCOUNT[1]}"'

T = TypeVar("T")


class DefaultMoteMQ(MoteMQ):
    """MoteMQ with its default quotas."""

    def environment(self) -> dict[str, str]:
        return {"MOTEMQ_ADMIN_PASSWORD": PASSWORD}


@dataclass
class Published:
    confirmed: int = 0
    # A publish that closes its connection counts as refused, with those sent along with it.
    refused: int = 0
    reasons: Counter[str] = field(default_factory=Counter)


class Site:
    """Opens clients, and closes them all at the end. Its loads stop early at the deadline."""

    def __init__(self, broker: Broker, seconds: float) -> None:
        self.broker = broker
        self.deadline = time.monotonic() + seconds
        self.login: tuple[str, str] | None = None
        self.cut_short = False
        self._clients: list[Client] = []

    def close(self) -> None:
        for client in self._clients:
            client.close(reset=True)
        self._clients.clear()

    def seconds_left(self) -> float:
        left = self.deadline - time.monotonic()
        self.cut_short |= left <= 0
        return max(0, left)

    def batches(self, items: Iterable[T], size: int) -> Iterator[list[T]]:
        rest = iter(items)
        while (batch := list(islice(rest, size))) and self.seconds_left():
            yield batch

    def open(self, name: str, small_buffer: bool = False, **hello: Any) -> Client:
        """A client that has sent its CONNECT. `hello` has fields of `Hello`."""
        client = Client(self.broker.port, Hello(name, login=self.login, **hello), small_buffer)
        if len(self._clients) % 5000 == 0:
            self._clients = [each for each in self._clients if each.socket.fileno() >= 0]
        self._clients.append(client)
        return client

    def connect(self, name: str, *filters: str, **hello: Any) -> Client:
        return self.crowd([name], lambda _: filters, **hello)[0]

    def crowd(
        self, names: Iterable[str], filters: Callable[[str], Sequence[str]], **hello: Any
    ) -> list[Client]:
        """Clients that have subscribed, or have been refused."""
        clients, rest = [], iter(names)
        while batch := [self.open(name, **hello) for name in islice(rest, 250)]:
            for client in batch:
                if wanted := filters(client.hello.name):
                    client.subscribe(wanted)
            settle(batch)
            clients += batch
        return clients

    def leave_sessions(self, names: Iterable[str], filters: Callable[[str], Sequence[str]]) -> int:
        """Leaves offline sessions behind. Returns how many of them were refused something."""
        refused = 0
        for batch in self.batches(names, 250):
            clients = self.crowd(batch, filters, session=True)
            refused += sum(client.closed or bool(client.refusals) for client in clients)
            for client in clients:
                client.send(b"\xe0\x00")
            # The broker closes each connection once its session is offline.
            pump(clients, lambda client: client.closed)
            for client in clients:
                client.close()
        return refused

    def publish(self, messages: Iterable[Message], window: int = 500, v5: bool = True) -> Published:
        """Publishes a window at a time, and connects again whenever it is disconnected."""
        result, client = Published(), None
        for batch in self.batches(messages, window):
            if client is None or client.closed or client.unanswered:
                if client:
                    client.close()
                client = self.connect("", v5=v5)
            client.publish(batch)
            client.ping()
            client.settle()
            result.confirmed += client.confirmed
            result.refused += sum(message.qos > 0 for message in batch) - client.confirmed
            result.reasons += client.refusals
            client.confirmed = 0
            client.refusals.clear()
        if client:
            client.disconnect()
        return result

    def flood(self, message: Message, seconds: float, most_bytes: int = 1 << 30) -> int:
        """Publishes at QoS 0 as fast as the broker reads. Returns how many it sent."""
        client = self.connect("")
        one = client.encode(message)
        count = 1 + (1 << 18) // len(one)
        chunk, sent = one * count, 0
        end = time.monotonic() + min(seconds, self.seconds_left())
        while time.monotonic() < end and not client.closed and sent * len(one) < most_bytes:
            client.send(chunk)
            sent += count
        client.ping()
        client.settle()
        client.close()
        return sent

    def drain(self, names: Iterable[str], each: int, quiet: float = 5) -> int:
        """The sessions return at once, and expect `each` messages. Returns how many came."""
        clients = [self.open(name, session=True) for name in names]
        pump(clients, lambda client: client.received >= each, self.seconds_left(), quiet)
        self.seconds_left()
        for client in clients:
            client.disconnect()
        return sum(client.received for client in clients)


def get(broker: Broker, route: str) -> Any:
    """Asks MoteMQ's API."""
    with closing(http.client.HTTPConnection(HOST, broker.other_port, TIMEOUT)) as client:
        client.request("GET", f"/api/v1/{route}", headers={"Authorization": f"Bearer {PASSWORD}"})
        response = client.getresponse()
        if response.status != 200:
            raise BenchError(f"{route}: {response.status} {response.read().decode()}")
        return json.load(response)


def dropped(broker: Broker) -> Counter[str]:
    """The messages that the broker has counted as dropped since it started, by cause."""
    if not isinstance(broker, MoteMQ):
        return Counter()
    return Counter({each["cause"]: each["count"] for each in get(broker, "status")["dropped"]})


def segments(broker: Broker) -> list[Path]:
    return sorted((broker.folder / "data").glob("*.journal"))


def disk_bytes(broker: Broker) -> int:
    """The size of the journal and the snapshots, which is what `disk.quota` limits."""
    total = 0
    for file in (broker.folder / "data").glob("0*"):
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--binary", type=Path, help="a ready motemq [default: build the release binary]")
    add("--durability", choices=["sync", "interval"], default="sync")
    add("--data-dir", type=Path, default=ROOT / "target", help="on a real disk [default: target]")


def prepare(parser: argparse.ArgumentParser, args: argparse.Namespace) -> Options:
    """Readies this process to run brokers, with the arguments of `add_arguments`."""
    if args.binary and not args.binary.is_file():
        parser.error(f"there is no file {args.binary}")
    # Unwind, so that the broker is stopped and its folder removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    args.data_dir.mkdir(parents=True, exist_ok=True)
    binary = (args.binary or build("--bin", "motemq")).resolve()
    return Options(binary, 1, 1, [], [], 1, args.durability, args.data_dir.resolve())
