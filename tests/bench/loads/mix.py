"""The soak's loads: those of the other files, in random sizes, on a broker that may be killed."""

import random
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import repeat

from harness.brokers import HOST
from harness.client import Client, Message, alias, lifetime, pump, settle
from harness.site import Site

from .run import MB, names
from .stalls import client_hello

# Connections that look healthy cannot be closed, so the crowds keep to this many.
MAX_CONNECTIONS = 4000


class Mix:
    """`scale` is the broker's memory budget, as a share of the default."""

    def __init__(self, site: Site, seed: int, scale: float, tls_port: int) -> None:
        self._site, self._scale, self._tls_port = site, scale, tls_port
        self._random = random.Random(seed)
        self._crowds = 0
        self._dead: deque[list[str]] = deque(maxlen=20)
        self._connected: deque[Client] = deque()
        self._deck: list[Callable[[], None]] = []

    def play_one(self) -> str:
        """Returns the load's name. Every load is played once before any is played again."""
        if not self._deck:
            self._deck = [
                *(self.dead_sessions, self.random_ids, self.silent_clients, self.pictures),
                *(self.readings, self.firmware, self.flood, self.aliases, self.rising_sizes),
                *(self.returns, self.own_topics, self.expiring, self.wildcards, self.tls_hellos),
                self.retained_qos0,
            ]
            self._random.shuffle(self._deck)
        load = self._deck.pop()
        load()
        return load.__name__.replace("_", " ")

    def dead_sessions(self) -> None:
        self._dead.append(self._names(2000))
        self._site.leave_sessions(self._dead[-1], lambda _: ["tele/#"])

    def random_ids(self) -> None:
        self._site.leave_sessions(
            self._names(3000), lambda name: [f"app/{name}/device{n}/state" for n in range(20)]
        )

    def silent_clients(self) -> None:
        self._stay(self._names(2000), lambda _: ["all"])
        self._site.publish(repeat(Message("all", bytes(20)), self._random.randint(1, 500)), 10)

    def pictures(self) -> None:
        cameras = self._names(30 / self._scale)
        self._stay(cameras, lambda name: [name])
        picture, count = bytes(self._up_to(2 * MB)), self._random.randint(1, 150)
        self._site.publish((Message(cameras[n % len(cameras)], picture) for n in range(count)), 1)

    def readings(self) -> None:
        size = self._random.choice([100, 1000])
        self._site.publish(repeat(Message("tele/a", bytes(size)), self._up_to(20_000)))

    def firmware(self) -> None:
        self._site.publish([Message("tele/firmware", bytes(self._up_to(MB)))])

    def flood(self) -> None:
        self._site.leave_sessions(["archive"], lambda _: ["flood"])
        message = Message("flood", bytes(self._random.choice([100, 1000, 10_000])), qos=0)
        self._site.flood(message, 5, self._up_to(500 * MB))

    def aliases(self) -> None:
        messages = [Message(f"secret/{n:0993}", b"", properties=alias(n + 1)) for n in range(64)]
        for batch in self._site.batches(self._names(1500), 50):
            clients = self._site.crowd(batch, lambda _: [], v5=True)
            for client in clients:
                client.publish(messages)
            settle(clients)
            self._keep(clients)

    def rising_sizes(self) -> None:
        topics = self._names(8 / self._scale)
        self._stay(topics, lambda name: [name])
        for size in (64, 4096, self._up_to(400_000), self._up_to(3 * MB)):
            for topic in topics:
                most = round(self._scale * min(8 * MB, 40_000 * size))
                self._site.flood(Message(topic, bytes(size), qos=0), 1, most)

    def returns(self) -> None:
        """A crowd of dead sessions comes back at once, for a moment."""
        pick = self._random.random()
        crowd = self._dead[int(pick * len(self._dead))] if self._dead else []
        clients = [self._site.open(name, session=True) for name in crowd]
        pump(clients, lambda _: False, min(2, self._site.seconds_left()), quiet=0.3)
        for client in clients:
            client.close(reset=True)

    def own_topics(self) -> None:
        devices = self._names(2000)
        self._site.leave_sessions(devices, lambda name: [f"to/{name}"])
        self._site.publish([Message(f"to/{name}", bytes(200)) for name in devices] * 20)
        self._site.drain(devices, 20, quiet=0.5)

    def expiring(self) -> None:
        message = Message("tele/brief", bytes(1000), properties=lifetime(2))
        self._site.publish(repeat(message, self._up_to(5000)))

    def wildcards(self) -> None:
        topics = (f"site{n // 1000}/dev{n % 1000}/set" for n in range(self._up_to(50_000)))
        self._site.publish(Message(topic, b"1", retain=True) for topic in topics)
        filters = {name: [f"+/dev{n}/set"] for n, name in enumerate(self._names(1000))}
        for client in self._site.crowd(filters, filters.__getitem__):
            client.close(reset=True)

    def tls_hellos(self) -> None:
        hello, count = client_hello(), self._up_to(2000)
        with ExitStack() as stack, suppress(OSError):
            for _ in range(count):
                stack.enter_context(socket.create_connection((HOST, self._tls_port))).send(hello)
            time.sleep(self._scale)

    def retained_qos0(self) -> None:
        payload, topics = self._random.randbytes(5000), names("state/", self._up_to(2000))
        self._site.publish(Message(topic, payload, 0, retain=True) for topic in topics)

    def _stay(self, crowd: list[str], filters: Callable[[str], list[str]]) -> None:
        """The clients subscribe, and then never read."""
        session = self._random.random() < 0.5
        self._keep(self._site.crowd(crowd, filters, session=session, small_buffer=True))

    def _keep(self, clients: list[Client]) -> None:
        self._connected += clients
        while len(self._connected) > MAX_CONNECTIONS * self._scale:
            self._connected.popleft().close(reset=True)

    def _names(self, most: float) -> list[str]:
        self._crowds += 1
        return names(f"crowd{self._crowds}-", self._up_to(most))

    def _up_to(self, most: float) -> int:
        return max(1, round(most * self._scale * self._random.uniform(0.2, 1)))
