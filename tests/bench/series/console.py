"""Asks of MoteMQ what the console's Live page does, with one topic picked.

It follows `main.js`, `core/poll.js` and `live/` in broker/web/console.
"""

import base64
import json
import os
import select
import socket
import time
from http.client import HTTPResponse
from typing import Any
from urllib.parse import urlencode

from harness import BenchError, mqtt
from harness.brokers import HOST, START_SECONDS
from harness.site import PASSWORD

from .mote import Mote
from .readings import FIELD, MINUTE, SECOND

SPAN, STEPS = 5 * MINUTE, 300
REFETCH_SECONDS = 60
MAX_TOPICS = 48
TEXT, CLOSE, PING, PONG = 1, 8, 9, 10


class LivePage:
    def __init__(self, mote: Mote, topic: str) -> None:
        self.topic = topic
        self.stored_points = self.live_points = 0
        self._due = 0.0
        self._http = mote.http()
        login = json.dumps({"password": PASSWORD})
        self._http.request("POST", "/api/v1/login", login, {"Content-Type": "application/json"})
        response = self._http.getresponse()
        answer = response.read()
        if response.status >= 300:
            raise BenchError(f"the console's login failed: {answer[:200]!r}")
        self._cookie = response.headers["Set-Cookie"].partition(";")[0]
        self._socket = WebSocket(mote.other_port, self._cookie)
        self._socket.send({"type": "hello", "window": 16, "keep_alive_s": 60})
        self._socket.send({"type": "subscribe", "number": 1, "filter": topic})

    def poll(self) -> None:
        """The page does this every second."""
        self._get("me")
        self._get("status")
        self._get("topics", topics=json.dumps([self.topic]))
        self.live_points += sum(frame["type"] == "deliver" for frame in self._socket.receive())
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + REFETCH_SECONDS
            self._fetch_stored()

    def close(self) -> None:
        self._http.close()
        self._socket.close()

    def _fetch_stored(self) -> None:
        self._get("series", topic=self.topic, limit=MAX_TOPICS)
        if not (found := self._get("series", topic=self.topic)["items"]):
            return
        now = int(time.time() * SECOND)
        last = self._read(min(found[0]["last_at_ms"], now), now)
        if not last:
            raise BenchError(f"the last reading of {self.topic} is missing")
        before = self._read(now - SPAN, last[-1]["time"] - 1, step=SPAN // STEPS)
        self.stored_points = len(before) + 1

    def _read(self, start: int, end: int, **step: int) -> Any:
        return self._get(
            "readings", topic=self.topic, field=FIELD, **{"from": start}, to=end, **step
        )

    def _get(self, route: str, **query: str | int) -> Any:
        path = f"/api/v1/{route}?{urlencode(query)}".removesuffix("?")
        try:
            response = self._request(path)
        except ConnectionError:
            # The broker ends a connection after 5 minutes, and a browser then asks on a new one.
            self._http.close()
            response = self._request(path)
        answer = response.read()
        if response.status != 200:
            raise BenchError(f"GET {path}: {response.status} {answer[:200]!r}")
        return json.loads(answer)

    def _request(self, path: str) -> HTTPResponse:
        self._http.request("GET", path, headers={"Cookie": self._cookie})
        return self._http.getresponse()


class WebSocket:
    """Just enough of RFC 6455 for the console's socket."""

    def __init__(self, port: int, cookie: str) -> None:
        self._socket = socket.create_connection((HOST, port), START_SECONDS)
        lines = [
            *("GET /api/v1/socket HTTP/1.1", f"Host: {HOST}:{port}", f"Cookie: {cookie}"),
            *("Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"),
            f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}",
            *("Sec-WebSocket-Protocol: motemq.json", "", ""),
        ]
        self._socket.sendall("\r\n".join(lines).encode())
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            head += mqtt.receive(self._socket, 1)
        if not head.startswith(b"HTTP/1.1 101"):
            raise BenchError(f"the console's socket was refused: {head[:200]!r}")

    def send(self, frame: dict[str, str | int]) -> None:
        self._send(TEXT, json.dumps(frame).encode())

    def receive(self) -> list[Any]:
        """The frames that have come."""
        frames = []
        while select.select([self._socket], [], [], 0)[0]:
            first, length = mqtt.receive(self._socket, 2)
            if length >= 126:
                length = int.from_bytes(mqtt.receive(self._socket, 2 if length == 126 else 8))
            kind, body = first & 15, mqtt.receive(self._socket, length)
            if kind == TEXT:
                frames.append(json.loads(body))
            elif kind == PING:
                self._send(PONG, body)
            elif kind == CLOSE:
                raise BenchError(f"the console's socket was closed: {frames[-1:]}")
        return frames

    def close(self) -> None:
        self._socket.close()

    def _send(self, kind: int, body: bytes) -> None:
        assert len(body) < 126, "a longer frame needs another header"
        mask = os.urandom(4)
        masked = bytes(byte ^ mask[index % 4] for index, byte in enumerate(body))
        self._socket.sendall(bytes([128 | kind, 128 | len(body)]) + mask + masked)
