"""Just enough MQTT 3.1.1 to make state that `motemq bench` cannot."""

import socket
from collections.abc import Iterable

from . import BenchError
from .brokers import HOST, START_SECONDS, Broker

PING, PONG = b"\xc0\x00", b"\xd0\x00"


def packet(first: int, body: bytes) -> bytes:
    length, left = bytearray(), len(body)
    while left > 127:
        length.append(left & 127 | 128)
        left >>= 7
    return bytes([first, *length, left]) + body


def text(value: str) -> bytes:
    return len(value.encode()).to_bytes(2) + value.encode()


def hello(name: str, session: bool = False) -> bytes:
    return packet(0x10, text("MQTT") + bytes([4, 0 if session else 2, 0, 0]) + text(name))


def subscribe(pattern: str, qos: int = 0) -> bytes:
    return packet(0x82, b"\x00\x01" + text(pattern) + bytes([qos]))


def publish(topic: str, payload: bytes, qos: int = 0, retain: bool = False) -> bytes:
    return packet(0x30 | qos << 1 | retain, text(topic) + b"\x00\x01" * qos + payload)


def connect(broker: Broker, first: bytes) -> socket.socket:
    connection = socket.create_connection((HOST, broker.port), timeout=START_SECONDS)
    connection.sendall(first)
    return connection


def receive(connection: socket.socket, count: int) -> bytes:
    received = b""
    while len(received) < count:
        if not (more := connection.recv(count - len(received))):
            raise BenchError("the broker closed a connection")
        received += more
    return received


def ask(connection: socket.socket, requests: Iterable[bytes], answer: bytes) -> None:
    """Makes requests that all have this answer, a thousand at a time."""
    waiting = list(requests)
    for start in range(0, len(waiting), 1000):
        batch = waiting[start : start + 1000]
        connection.sendall(b"".join(batch))
        if receive(connection, len(answer) * len(batch)) != answer * len(batch):
            raise BenchError("a request was refused")
