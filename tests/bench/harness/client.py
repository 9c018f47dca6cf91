"""An MQTT client that is cheap enough to run by the thousand, and that can misbehave."""

import select
import socket
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from .brokers import HOST
from .mqtt import PING, packet, text

# How long a client waits for a response. It is long, since the machine may be busy.
TIMEOUT = 30.0


@dataclass(frozen=True)
class Message:
    topic: str
    payload: bytes
    qos: int = 1
    retain: bool = False
    # Encoded MQTT 5 properties, of under 128 bytes.
    properties: bytes = b""


def alias(number: int) -> bytes:
    return b"\x23" + number.to_bytes(2)


def lifetime(seconds: int) -> bytes:
    return b"\x02" + seconds.to_bytes(4)


@dataclass(frozen=True)
class Hello:
    name: str
    session: bool = False
    v5: bool = False
    keep_alive: int = 0
    login: tuple[str, str] | None = None
    will: Message | None = None

    def encode(self) -> bytes:
        flags, rest = 0 if self.session else 2, b""
        if will := self.will:
            flags |= 4 | will.qos << 3 | will.retain << 5
            rest += (bytes([len(will.properties)]) + will.properties) * self.v5
            rest += text(will.topic) + len(will.payload).to_bytes(2) + will.payload
        if self.login:
            flags |= 0xC0
            rest += text(self.login[0]) + text(self.login[1])
        expiry = b"\x05\x11" + (7 * 86400 * self.session).to_bytes(4)
        start = text("MQTT") + bytes([4 + self.v5, flags]) + self.keep_alive.to_bytes(2)
        return packet(0x10, start + expiry * self.v5 + text(self.name) + rest)


class Client:
    """One connection. It reads only when it is told to, so leaving it alone makes it silent.

    A lost connection raises no error. It sets `closed`, and ends every wait.
    """

    def __init__(self, port: int, hello: Hello, small_buffer: bool = False) -> None:
        self.hello = hello
        self.accepted = self.closed = self.session_present = False
        self.acks = True
        self.received = self.confirmed = 0
        self.on_message: Callable[[bytes, bytes], object] | None = None
        # The reason for each refusal, with how often it was given.
        self.refusals: Counter[str] = Counter()
        self.unanswered = 0
        self._last_id = 0
        self._input = bytearray()
        self.socket = socket.socket()
        self.socket.settimeout(TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if small_buffer:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        self.closed = self.socket.connect_ex((HOST, port)) != 0
        self.request(hello.encode())

    def send(self, data: bytes) -> None:
        try:
            self.socket.sendall(data)
        except OSError:
            self.closed = True

    def request(self, data: bytes, count: int = 1) -> None:
        self.unanswered += count
        self.send(data)

    def subscribe(self, filters: Sequence[str], qos: int = 1) -> None:
        body = b"".join(text(each) + bytes([qos]) for each in filters)
        self.request(packet(0x82, self._next_id() + b"\0" * self.hello.v5 + body))

    def unsubscribe(self, filters: Sequence[str]) -> None:
        body = b"".join(map(text, filters))
        self.request(packet(0xA2, self._next_id() + b"\0" * self.hello.v5 + body))

    def encode(self, message: Message) -> bytes:
        head = text(message.topic) + (self._next_id() if message.qos else b"")
        if self.hello.v5:
            head += bytes([len(message.properties)]) + message.properties
        return packet(0x30 | message.qos << 1 | message.retain, head + message.payload)

    def publish(self, messages: Sequence[Message]) -> None:
        """Sends the messages, and does not wait. It never releases one of QoS 2."""
        self.request(b"".join(map(self.encode, messages)), sum(m.qos > 0 for m in messages))

    def ping(self) -> None:
        self.request(PING)

    def settle(self) -> bool:
        """Waits for the response to every request. Returns whether all of them came."""
        return self.wait(lambda: self.unanswered == 0)

    def wait(self, done: Callable[[], bool], seconds: float = TIMEOUT) -> bool:
        return pump([self], lambda _: done(), seconds)

    def disconnect(self) -> None:
        self.send(b"\xe0\x00")
        self.close()

    def close(self, reset: bool = False) -> None:
        """A reset leaves no port in TIME_WAIT, of which a long run would have too many."""
        if reset and self.socket.fileno() >= 0:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.closed = True
        self.socket.close()

    def read(self) -> None:
        """Reads once, and handles the packets that are complete."""
        try:
            more = self.socket.recv(1 << 17)
        except OSError:
            more = b""
        if not more:
            self.closed = True
            return
        data = self._input
        data += more
        at, acks = 0, []
        while (body := find_body(data, at)) is not None:
            first, (start, at) = data[at], body
            if first >> 4 != 3:
                self._handle_response(first >> 4, bytes(data[start:at]))
                continue
            self.received += 1
            after = topic_end = start + 2 + (data[start] << 8 | data[start + 1])
            if first & 6:
                after += 2
                acks.append(b"\x40\x02" + data[topic_end:after])
            if self.on_message:
                after += self.hello.v5 and 1 + data[after]
                self.on_message(bytes(data[start + 2 : topic_end]), bytes(data[after:at]))
        del data[:at]
        if acks and self.acks:
            self.send(b"".join(acks))

    def _handle_response(self, kind: int, body: bytes) -> None:
        refused = False
        if kind == 2:
            self.accepted, self.session_present = body[1] == 0, body[0] == 1
            refused = not self.accepted
        elif kind in (4, 5):
            refused = len(body) > 2 and body[2] >= 0x80
            self.confirmed += not refused
        elif kind == 9:
            refused = body[-1] >= 0x80
        if refused or kind == 14:
            # The reason string follows its identifier and its length.
            words = body.partition(b"\x1f\0")[2][1:].decode(errors="replace")
            self.refusals[f"packet type {kind}: {words or body.hex()}"] += 1
        self.unanswered -= kind != 14

    def _next_id(self) -> bytes:
        self._last_id = self._last_id % 65535 + 1
        return self._last_id.to_bytes(2)


def find_body(data: bytearray, at: int) -> tuple[int, int] | None:
    """Where the body of the packet at `at` starts and ends, if all of it has come."""
    length = shift = 0
    for index in range(at + 1, min(at + 5, len(data))):
        length |= (data[index] & 127) << shift
        shift += 7
        if data[index] < 128:
            return (index + 1, index + 1 + length) if index + length < len(data) else None
    return None


def pump(
    clients: Iterable[Client],
    done: Callable[[Client], bool],
    seconds: float = TIMEOUT,
    quiet: float = float("inf"),
) -> bool:
    """Reads for each client until it is done or closed. Returns whether all of them are done.

    It gives up after `seconds`, or when nothing has come for `quiet` seconds.
    """
    clients = list(clients)
    waiting = {each.socket.fileno(): each for each in clients if not (each.closed or done(each))}
    end = time.monotonic() + seconds
    with select.epoll() as poll:
        for descriptor in waiting:
            poll.register(descriptor, select.EPOLLIN)
        while waiting and (left := end - time.monotonic()) > 0:
            if not (events := poll.poll(min(left, quiet))):
                break
            for descriptor, _ in events:
                client = waiting[descriptor]
                client.read()
                if client.closed or done(client):
                    poll.unregister(descriptor)
                    del waiting[descriptor]
    return all(map(done, clients))


def settle(clients: Iterable[Client]) -> bool:
    return pump(clients, lambda client: client.unanswered == 0)
