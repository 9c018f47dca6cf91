"""Well-behaved clients that go about their business beside a load, and should notice nothing."""

import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from .brokers import Broker
from .client import Client, Hello, Message, pump

LIVE, COMMAND, STATE = "home/live", "home/command", "home/state"


class Connection(Client):
    # How often the broker had been killed when this connection was made.
    kills = 0


class Bystander:
    """A publisher, a live subscriber, a device that is mostly offline, and passing visitors.

    Each message holds a number. `faults` counts what went wrong, in words.
    """

    def __init__(self, broker: Broker, login: tuple[str, str] | None, pause: float = 0.05) -> None:
        self.faults: Counter[str] = Counter()
        self.requests = self.refused = self.lost = 0
        self._broker, self._login, self._pause = broker, login, pause
        # Held while the broker is down on purpose.
        self._up = threading.Lock()
        self._kills = 0
        self._number = 0
        # The numbers that were confirmed and have not arrived.
        self._owed: dict[str, set[int]] = {LIVE: set(), COMMAND: set()}
        self._state = 0
        self._publisher: Connection | None = None
        self._subscriber: Connection | None = None
        self._has_session: set[str] = set()
        self._stop = threading.Event()

    @contextmanager
    def running(self) -> Iterator["Bystander"]:
        # The device is a regular: it has made its session, and has resumed it many times.
        for _ in range(10):
            self._collect_commands()
        self._step()
        with ThreadPoolExecutor() as pool:
            routine = pool.submit(self._run)
            try:
                yield self
            finally:
                self._stop.set()
            routine.result()
        # The first step may only find that a kill has broken the connections.
        self._step()
        self._step()
        self._move_in()
        self._collect_commands()
        self._visit()
        if self._subscriber:
            self._receive(self._subscriber, LIVE)
        for client in filter(None, (self._publisher, self._subscriber)):
            client.disconnect()

    @contextmanager
    def excused(self) -> Iterator[None]:
        """The broker is killed and started in this block, which may break any connection."""
        with self._up:
            self._kills += 1
            yield

    def _run(self) -> None:
        steps = 0
        while not self._stop.wait(self._pause):
            steps += 1
            self._step()
            if steps % 5 == 0:
                self._visit()
            if steps % 200 == 0:
                self._move_in()
                self._collect_commands()
                if self._subscriber:
                    self._receive(self._subscriber, LIVE)

    def _step(self) -> None:
        if self._subscriber is None or self._subscriber.closed:
            self._subscriber = self._resume("bystander-live", LIVE)
        self._number += 1
        for topic in (LIVE, COMMAND, STATE):
            if self._publisher is None or self._publisher.closed:
                self._publisher = self._connect("bystander-publisher")
            if (publisher := self._publisher) is None:
                continue
            publisher.publish([Message(topic, b"%12d" % self._number, retain=topic == STATE)])
            if not self._succeeded(publisher, f"a publish to {topic}"):
                continue
            if topic == STATE:
                self._state = self._number
            else:
                self._owed[topic].add(self._number)
        if subscriber := self._subscriber:
            pump([subscriber], lambda _: not self._owed[LIVE], quiet=0)
            if subscriber.closed and not self._was_killed(subscriber):
                self._refuse("the live subscriber was disconnected")

    def _visit(self) -> None:
        """A new client reads the retained value."""
        if (visitor := self._connect("bystander-visitor")) is None:
            return
        values: list[int] = []
        visitor.on_message = lambda _, payload: values.append(int(payload))
        visitor.subscribe([STATE])
        if self._succeeded(visitor, "a subscription") and self._state:
            visitor.wait(lambda: bool(values))
            if max(values, default=0) < self._state and not self._was_killed(visitor):
                self._lose("the retained value was old or absent", 1)
        visitor.close(reset=True)

    def _move_in(self) -> None:
        """A new device makes a session. A clean start then discards it."""
        if newcomer := self._connect("bystander-newcomer", session=True):
            newcomer.subscribe(["home/newcomer"])
            self._succeeded(newcomer, "a new session's subscription")
            newcomer.disconnect()
        if newcomer := self._connect("bystander-newcomer"):
            newcomer.disconnect()

    def _collect_commands(self) -> None:
        if device := self._resume("bystander-device", COMMAND):
            self._receive(device, COMMAND)
            device.send(b"\xe0\x00")
            device.on_message, device.acks = None, False
            device.wait(lambda: device.closed)
            device.close()

    def _receive(self, client: Connection, topic: str) -> None:
        owed = self._owed[topic]
        if not pump([client], lambda _: not owed, quiet=10) and not self._was_killed(client):
            self._lose(f"a confirmed message to {topic} never came", len(owed))
            owed.clear()

    def _resume(self, name: str, topic: str) -> Connection | None:
        if (client := self._connect(name, session=True, owed=self._owed[topic])) is None:
            return None
        if not client.session_present and name in self._has_session:
            self._lose(f"the session of {name} was ended", 1)
            self._has_session.remove(name)
        # A subscription that was refused is asked for again, or every later message would be lost.
        if name not in self._has_session:
            client.subscribe([topic])
            if self._succeeded(client, "a subscription"):
                self._has_session.add(name)
        return client

    def _connect(
        self, name: str, session: bool = False, owed: set[int] | None = None
    ) -> Connection | None:
        with self._up:
            kills = self._kills
        hello = Hello(name, session=session, v5=True, login=self._login)
        client = Connection(self._broker.port, hello)
        client.kills = kills
        if owed is not None:
            client.on_message = lambda _, payload: owed.discard(int(payload))
        if self._succeeded(client, "a connection"):
            return client
        client.close()
        return None

    def _succeeded(self, client: Connection, what: str) -> bool:
        self.requests += 1
        answered = client.settle()
        if client.refusals:
            self._refuse(f"{what} was refused: {client.refusals.popitem()[0]}")
            return False
        if not answered:
            if not self._was_killed(client):
                self._refuse(f"{what} " + ("was cut off" if client.closed else "got no response"))
            client.close()
        return answered

    def _was_killed(self, client: Connection) -> bool:
        return client.kills != self._kills

    def _refuse(self, fault: str) -> None:
        self.refused += 1
        self.faults[fault] += 1

    def _lose(self, fault: str, count: int) -> None:
        self.lost += count
        self.faults[fault] += count
