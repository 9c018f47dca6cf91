"""`motemq serve`, `pub` and `sub`."""

import os
import queue
import re
import subprocess
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from rig import TIMEOUT_S, spawn

# As in src/lib.rs.
KEY, SECRET = "board", "Tq4mZ8xw1KcV7nHs0bRj5LdYe2GuP9fA"
# An address of its own, so that nothing else takes its ports during a restart.
HOST = f"127.77.{os.getpid() // 254 % 256}.{os.getpid() % 254 + 1}"


class Reader:
    """A program's lines. It waits for a limited time in all, however many keep coming."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.lines: queue.Queue[str | None] = queue.Queue()
        self.deadline = time.monotonic() + TIMEOUT_S
        threading.Thread(target=self.collect, args=[process], daemon=True).start()

    def collect(self, process: subprocess.Popen[str]) -> None:
        for line in process.stdout or []:
            self.lines.put(line.rstrip("\n"))
        self.lines.put(None)

    def line(self) -> str:
        try:
            line = self.lines.get(timeout=max(0, self.deadline - time.monotonic()))
        except queue.Empty:
            raise TimeoutError(f"what was expected did not come in {TIMEOUT_S} s") from None
        if line is None:
            raise EOFError("a command ended early")
        return line


class Broker:
    def __init__(self, binary: Path, folder: Path, cleanup: ExitStack, has_account: bool) -> None:
        self.binary, self.folder, self.cleanup = binary, folder, cleanup
        self.login = f"?ak={KEY}&sk={SECRET}" if has_account else ""
        settings = f'[account.{KEY}]\nsecret = "{SECRET}"\n' if has_account else ""
        (folder / "motemq.toml").write_text(settings)
        self.ports = {"tcp": 0, "udp": 0}
        self.serial_port: Path | None = None
        # The UDP links on which it has sent encrypted data.
        self.links: set[bytes] = set()
        # The length of each datagram that it was sent, and negated, of each that it sent.
        self.datagrams: list[int] = []
        self.process = self.start()

    def start(self) -> subprocess.Popen[str]:
        command = ["serve", "--config", "motemq.toml", "--data-dir", "data", "--http", "off"]
        for scheme, port in self.ports.items():
            command += ["--listen", f"{scheme}://{HOST}:{port}"]
        if self.serial_port:
            command += ["--listen", f"serial://{self.serial_port}"]
        with (self.folder / "log").open("a") as log:
            process = spawn([self.binary, *command], self.cleanup, self.folder, log)
        banner, ports = Reader(process), dict[str, int]()
        while ports.keys() != self.ports.keys():
            found = re.findall(r"\b(tcp|udp)://[\d.]+:(\d+)", banner.line())
            ports |= {scheme: int(port) for scheme, port in found}
        self.ports = ports
        return process

    def restart(self) -> None:
        """As after `kill -9`."""
        self.process.kill()
        self.process.wait()
        self.process = self.start()

    def address(self, scheme: str) -> tuple[str, int]:
        return HOST, self.ports[scheme]

    def log(self) -> str:
        return (self.folder / "log").read_text()

    def publish(self, topic: str, *arguments: str) -> None:
        self.run("pub", topic, *arguments)

    def create_group(self, topic: str, group: str) -> None:
        self.run("sub", topic, "--group", group, "--count", "0")

    def read(self, topic: str, group: str) -> Reader:
        self.create_group(topic, group)
        command = self.command("sub", topic, "--group", group)
        return Reader(spawn(command, self.cleanup, self.folder, subprocess.DEVNULL))

    def run(self, *arguments: str) -> str:
        ended = subprocess.run(self.command(*arguments), capture_output=True, timeout=TIMEOUT_S)
        if ended.returncode != 0:
            raise RuntimeError(f"{arguments} failed: {ended.stderr.decode()}")
        return ended.stdout.decode()

    def command(self, name: str, *arguments: str) -> list[str | Path]:
        return [self.binary, name, f"tcp://{HOST}:{self.ports['tcp']}{self.login}", *arguments]
