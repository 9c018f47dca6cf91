"""Starts and stops the brokers, each on free loopback ports and in a folder of its own."""

import getpass
import http.client
import os
import shutil
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import ClassVar

from . import BenchError
from .options import ROOT, Options

HOST = "127.0.0.1"
START_SECONDS = 60


class Broker(ABC):
    """One broker with its data, which outlives `kill` and another `start`."""

    name: ClassVar[str]
    scheme: ClassVar[str] = "mqtt"
    # An anonymous MQTT 3.1.1 CONNECT, then PINGREQ and PINGRESP.
    hello: ClassVar[bytes] = b"\x10\x11\x00\x04MQTT\x04\x02\x00\x3c\x00\x05probe"
    ping: ClassVar[bytes] = b"\xc0\x00"
    pong: ClassVar[bytes] = b"\xd0\x00"

    def __init__(self, options: Options, folder: Path, wrapper: Sequence[str]) -> None:
        self.options = options
        self.folder = folder
        self.wrapper = wrapper
        self.port, self.other_port = free_ports(2)
        # Lines for its config file, from the next start on.
        self.settings: list[str] = []
        self.child: subprocess.Popen[bytes] | None = None

    @classmethod
    @contextmanager
    def running(
        cls, options: Options, wrapper: Sequence[str] = (), settings: Sequence[str] = ()
    ) -> Iterator["Broker"]:
        """A fresh broker. `wrapper` is a command that replaces itself with its arguments."""
        with tempfile.TemporaryDirectory(prefix="bench-", dir=options.data_dir) as folder:
            broker = cls(options, Path(folder), wrapper)
            broker.settings = list(settings)
            try:
                broker.start()
                yield broker
            except (BenchError, OSError) as error:
                log = (broker.folder / "log").read_text(errors="replace").splitlines()
                raise BenchError("\n    ".join([str(error), *log[-5:]])) from error
            finally:
                broker.kill()

    @classmethod
    @abstractmethod
    def version(cls, options: Options) -> str: ...

    @abstractmethod
    def configure(self) -> list[str]:
        """Writes any settings, and returns the command."""

    def environment(self) -> dict[str, str]:
        return {}

    @property
    def pid(self) -> int:
        if self.child is None or self.child.poll() is not None:
            raise BenchError(f"{self.name} has exited")
        return self.child.pid

    def url(self, scheme: str | None = None) -> str:
        return f"{scheme or self.scheme}://{HOST}:{self.port}"

    def start(self) -> float:
        """Returns the seconds until it serves."""
        with (self.folder / "log").open("ab") as log:
            command = [*self.wrapper, *self.configure()]
            began = time.monotonic()
            self.child = subprocess.Popen(
                command, cwd=self.folder, env=self.environment(), stdout=log, stderr=log
            )
        while self.pid and time.monotonic() - began < START_SECONDS:
            try:
                self.check_health()
                return time.monotonic() - began
            except OSError:
                time.sleep(0.005)
        raise BenchError(f"{self.name} did not serve within {START_SECONDS} s")

    def restart(self, *settings: str) -> float:
        self.kill()
        self.settings = list(settings)
        return self.start()

    def kill(self) -> None:
        if self.child is not None:
            self.child.kill()
            self.child.wait()

    def check_health(self) -> None:
        with self.connect() as connection:
            self.exchange_ping(connection)

    def connect(self) -> socket.socket:
        """A bare connection whose hello has been answered."""
        connection = socket.create_connection((HOST, self.port), timeout=START_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(self.hello)
        connection.recv(1024)
        return connection

    def exchange_ping(self, connection: socket.socket) -> None:
        connection.sendall(self.ping)
        if connection.recv(len(self.pong), socket.MSG_WAITALL) != self.pong:
            raise ConnectionError(f"{self.name} did not answer a ping")


class MoteMQ(Broker):
    name = "MoteMQ"
    scheme = "tcp"
    # The magic and a Hello, then Ping and Pong, as in docs/protocol.md.
    hello = bytes.fromhex("b74d5101 12 01 00 0000000000000000 f608 10 3c 00 00 00 00")
    ping = pong = b"\x01\x03"

    @classmethod
    def version(cls, options: Options) -> str:
        return first_line([str(options.binary), "--version"]).split()[-1]

    def configure(self) -> list[str]:
        (self.folder / "motemq.toml").write_text("\n".join(self.settings))
        listens = any(line.startswith("server.listen") for line in self.settings)
        return [
            *(str(self.options.binary), "serve", "--data-dir", "data", "--config", "motemq.toml"),
            *("--http", f"{HOST}:{self.other_port}"),
            *(() if listens else ("--listen", self.url("tcp"), "--listen", self.url("udp"))),
            *("--durability", self.options.durability),
        ]

    def environment(self) -> dict[str, str]:
        return {"MOTEMQ_QUEUE_QUOTA": "4GiB", "MOTEMQ_DISK_QUOTA": "8GiB"}

    def check_health(self) -> None:
        with closing(http.client.HTTPConnection(HOST, self.other_port, START_SECONDS)) as client:
            client.request("GET", "/healthz")
            if client.getresponse().status != 200:
                raise ConnectionError("not healthy yet")


class MoteMQOverMqtt(MoteMQ):
    name = "MoteMQ-MQTT"
    scheme = Broker.scheme
    hello, ping, pong = Broker.hello, Broker.ping, Broker.pong


class Mosquitto(Broker):
    name = "Mosquitto"

    @classmethod
    def version(cls, options: Options) -> str:
        return first_line([find("mosquitto"), "-h"]).split()[-1]

    def configure(self) -> list[str]:
        settings = [
            f"listener {self.port} {HOST}",
            "allow_anonymous true",
            "set_tcp_nodelay true",
            "max_queued_messages 0",
            "max_inflight_messages 1000",
            "persistence true",
            "sys_interval 0",
            "connection_messages false",
            # Started as root, it would become a user who cannot write to the folder.
            f"user {getpass.getuser()}",
            *self.settings,
        ]
        (self.folder / "mosquitto.conf").write_text("\n".join(settings) + "\n")
        return [find("mosquitto"), "-c", "mosquitto.conf"]


class Nats(Broker):
    """Go turns TCP_NODELAY on by itself."""

    name = "NATS"

    @classmethod
    def version(cls, options: Options) -> str:
        return first_line([find("nats-server"), "-v"]).split()[-1].removeprefix("v")

    def configure(self) -> list[str]:
        settings = [
            "server_name: bench",
            f'listen: "{HOST}:{self.other_port}"',
            "max_pending: 256MB",
            'jetstream { store_dir: "data", max_file_store: 8GB }',
            f'mqtt {{ listen: "{HOST}:{self.port}", max_ack_pending: 4096 }}',
            *self.settings,
        ]
        (self.folder / "nats.conf").write_text("\n".join(settings) + "\n")
        return [find("nats-server"), "-c", "nats.conf"]


class FlashMQ(Broker):
    """Runs with one thread, as MoteMQ does."""

    name = "FlashMQ"

    @classmethod
    def version(cls, options: Options) -> str:
        return first_line([find("flashmq"), "--version"]).split()[2]

    def configure(self) -> list[str]:
        settings = [
            "thread_count 1",
            "allow_anonymous true",
            "log_level warning",
            f"storage_dir {self.folder}",
            "max_qos_msg_pending_per_client 65535",
            "max_qos_bytes_pending_per_client 1073741824",
            "client_max_write_buffer_size 268435456",
            *("listen {", "protocol mqtt", "inet_protocol ip4", f"inet4_bind_address {HOST}"),
            *(f"port {self.port}", "tcp_nodelay true", "}"),
        ]
        (self.folder / "flashmq.conf").write_text("\n".join(settings) + "\n")
        return [find("flashmq"), "--config-file", "flashmq.conf"]


class Relay(Broker):
    """Not a broker, but an upper bound on any broker's speed: see relay.rs."""

    name = "Relay"

    @classmethod
    def version(cls, options: Options) -> str:
        return "(bytes only)"

    def configure(self) -> list[str]:
        return [str(build_relay()), f"{HOST}:{self.port}"]


@cache
def build_relay() -> Path:
    source, binary = ROOT / "tests/bench/relay.rs", ROOT / "target/relay"
    binary.parent.mkdir(exist_ok=True)
    subprocess.run(["rustc", "-O", "--edition=2024", source, "-o", binary], check=True)
    return binary


def find(program: str) -> str:
    """Debian puts servers in /usr/sbin, off a user's PATH. tests/run unpacks them too."""
    folders = [*os.get_exec_path(), "/usr/sbin", str(ROOT / "target/servers/usr/sbin")]
    found = shutil.which(program, path=os.pathsep.join(folders))
    if found is None:
        raise BenchError(f"{program} is missing; install it with `apt-get install {program}`")
    return found


def first_line(command: list[str]) -> str:
    # `mosquitto -h` exits with an error.
    return subprocess.run(command, capture_output=True, text=True).stdout.partition("\n")[0]


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server((HOST, 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports
