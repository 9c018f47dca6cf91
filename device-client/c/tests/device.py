"""Steers the program in device.c."""

import subprocess
from collections.abc import Callable
from pathlib import Path

from rig import spawn
from rig.broker import KEY, SECRET, Broker, Reader


class Device:
    def __init__(self, program: Path, broker: Broker, scheme: str, **settings: int | str) -> None:
        host, port = broker.address(scheme)
        settings = {"host": host, "port": port, "outbox": 4000, **settings}
        if scheme == "tcp":
            settings["stream"] = 1
        if broker.login:
            settings = {"key": KEY, "secret": SECRET, **settings}
        variables = [f"{name.upper()}={value}" for name, value in settings.items()]
        command: list[str | Path] = ["env", "-i", *variables, program]
        self.process: subprocess.Popen[str] = spawn(command, broker.cleanup, broker.folder)
        self.reader = Reader(self.process)
        # Each is a topic, QoS, retain flag, time taken and payload.
        self.messages: list[list[str]] = []
        self.errors: list[str] = []
        # How each request and transfer ended: an answer's payload, or a code.
        self.outcomes: list[str] = []
        self.pieces: list[tuple[int, bytes]] = []
        self.state = "connecting"
        self.pending = self.dropped = self.rejected = self.sent = self.received = self.flipped = 0

    def do(self, command: str) -> None:
        print(command, file=self.process.stdin, flush=True)
        while True:
            kind, *words = self.reader.line().split()
            if kind == "message":
                self.messages.append(words)
            elif kind == "error":
                self.errors.append(words[0])
            elif kind == "outcome":
                self.outcomes.append(words[0])
            elif kind == "piece":
                self.pieces.append((int(words[0]), bytes.fromhex(words[1])))
            else:
                self.state = words[0]
                *counts, self.flipped = map(int, words[1:])
                self.pending, self.dropped, self.rejected, self.sent, self.received = counts
                return

    def until(self, holds: Callable[[], object]) -> None:
        """Polls. The reader ends the test if that goes on for too long."""
        self.do("poll")
        while not holds():
            self.do("poll")

    def reach(self, state: str) -> None:
        self.until(lambda: self.state == state)

    def flush(self) -> None:
        self.until(lambda: self.state == "connected" and self.pending == 0)

    def outcome(self, command: str = "poll") -> str:
        self.do(command)
        self.until(lambda: self.outcomes)
        return self.outcomes.pop(0)

    def payloads(self) -> list[str]:
        return [message[-1] for message in self.messages]
