"""One load on one broker, and the figures that it gave."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness import process
from harness.brokers import Broker, MoteMQ
from harness.bystander import Bystander
from harness.site import ACCOUNT, WITH_ACCOUNT, Published, Site, disk_bytes, dropped, get

MB = 1_000_000


@dataclass
class Cost:
    cpu_seconds: float = 0
    read_bytes: int = 0


class Run(Site):
    def __init__(self, broker: Broker, seconds: float) -> None:
        super().__init__(broker, seconds)
        self.missed = False
        self.figures: dict[str, float] = {}
        self._idle_rss = process.rss_bytes(broker.pid)

    def configure(self, *settings: str, account: bool = False) -> None:
        """Starts the broker again with these settings."""
        self.login = ACCOUNT if account else None
        self.broker.restart(*([WITH_ACCOUNT] if account else []), *settings)

    def note(self, label: str, value: float | str) -> None:
        if not isinstance(value, str):
            self.figures[label] = value
        print(f"  {'':6} {label}: {show(value)}", flush=True)

    def check(self, label: str, value: float, relation: str, target: float) -> None:
        """Other brokers are held to no target."""
        if not isinstance(self.broker, MoteMQ):
            return self.note(label, value)
        self.figures[label] = value
        met = {"at most": value <= target, "exactly": value == target}[relation]
        self.missed |= not met
        verdict = "ok" if met else "MISSED"
        print(f"  {verdict:6} {label}: {show(value)} ({relation} {show(target)})", flush=True)

    def check_confirmed(self, what: str, published: Published) -> None:
        total = published.confirmed + published.refused
        self.check(f"{what} refused, of {total:,}", published.refused, "exactly", 0)
        for reason, count in published.reasons.most_common(2):
            self.note(reason, count)

    @contextmanager
    def bystander(self, pause: float = 0.05) -> Iterator[None]:
        with Bystander(self.broker, self.login, pause).running() as bystander:
            yield
        label = f"Bystander's requests refused, of {bystander.requests:,}"
        self.check(label, bystander.refused, "exactly", 0)
        self.check("Bystander's messages lost", bystander.lost, "exactly", 0)
        for fault, count in bystander.faults.most_common(4):
            self.note(fault, count)

    @contextmanager
    def cost(self) -> Iterator[Cost]:
        """What the broker spends during the block."""
        pid, cost = self.broker.pid, Cost()
        cpu, read = process.exact_cpu_seconds(pid), process.read_bytes(pid)
        yield cost
        cost.cpu_seconds = process.exact_cpu_seconds(pid) - cpu
        cost.read_bytes = process.read_bytes(pid) - read

    def finish(self) -> None:
        """Reports what every load has in common."""
        if self.cut_short:
            self.check("Cut short at the time limit", 1, "exactly", 0)
        pid = self.broker.pid
        spent = (
            f"{process.cpu_seconds(pid):.2f} s of CPU, {process.read_bytes(pid) / MB:,.1f} MB read"
        )
        if isinstance(self.broker, MoteMQ):
            peak = process.peak_rss_bytes(pid) / process.MIB
            budget = get(self.broker, "status")["memory"]["budget_bytes"]
            most = (1.25 * budget + self._idle_rss) / process.MIB
            self.check("Peak RSS, in MiB", peak, "at most", most)
            spent += f", {disk_bytes(self.broker) / MB:,.1f} MB on disk"
            spent += f", dropped {dict(dropped(self.broker)) or 'nothing'}"
        self.note("Since the broker's last start", spent)


@dataclass(frozen=True)
class Row:
    play: Callable[[Run], None]
    # It runs only when it is named, or with `--slow`.
    slow: bool = False
    # It runs on Mosquitto too, with `--mosquitto`.
    compared: bool = False
    # A figure that may be at most so many times Mosquitto's.
    times_mosquitto: tuple[str, float] | None = None

    @property
    def name(self) -> str:
        return self.play.__name__.replace("_", "-")


def names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{number}" for number in range(count)]


def show(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
