"""Runs the mix of loads, the kills and the checks side by side."""

import os
import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from harness import BenchError, process
from harness.brokers import Broker
from harness.bystander import Bystander
from harness.client import Client, Message, pump
from harness.site import ACCOUNT, WITH_ACCOUNT, Site, disk_bytes, dropped, get

from .mix import Mix
from .run import MB
from .stalls import tls_settings

# The quota is the least that docs/queues.md advises for this budget.
SMALL = ['memory.budget = "4MiB"', 'message.max_size = "256KiB"', 'disk.quota = "64MiB"']
# A session that is made to overflow, so that its losses can be compared with the broker's count.
AUDITED = "audited"
AUDITED_RULE = ["[[queue.rule]]", f'session = "{AUDITED}"', 'quota = "32KiB"']


class Soak(Site):
    def __init__(self, broker: Broker, seed: int, small: bool, account: bool) -> None:
        super().__init__(broker, 0)
        self.login = ACCOUNT if account else None
        tls_port, tls = tls_settings(broker)
        denied = f"account.{ACCOUNT[0]}" if account else "anonymous"
        settings = [*tls, *SMALL * small, *[WITH_ACCOUNT] * account]
        broker.restart(*settings, f'{denied}.deny_publish = ["secret/#"]', *AUDITED_RULE)
        budget = get(broker, "status")["memory"]["budget_bytes"]
        self._small = small
        self._max_rss = 1.25 * budget + process.rss_bytes(broker.pid)
        self._mix = Mix(self, seed, budget / (64 << 20), tls_port)
        self._kill_times = random.Random(seed)
        self._bystander = Bystander(broker, self.login)
        # Held while the broker must not be killed.
        self._alive = threading.Lock()
        self._stop = threading.Event()
        self._began = time.monotonic()
        self._faults: Counter[str] = Counter()
        self._totals: Counter[str] = Counter()
        self._peak_rss = self._peak_disk = 0

    def run(self, seconds: float) -> bool:
        """Returns whether every check passed."""
        self.deadline = time.monotonic() + seconds
        with self._bystander.running(), ThreadPoolExecutor() as pool:
            tasks = [pool.submit(self._repeat, task) for task in (self._audit, self._kill_later)]
            try:
                while self.seconds_left() and not self._stop.is_set():
                    self._play_one()
            finally:
                self._stop.set()
            for task in tasks:
                task.result()
            self.close()
        self._audit()
        self._inspect()
        self._totals["requests by bystanders"] = self._bystander.requests
        print(*(f"{count:>14,} {what}" for what, count in sorted(self._totals.items())), sep="\n")
        rss = f"{self._peak_rss / process.MIB:.1f} MiB, of {self._max_rss / process.MIB:.1f}"
        print(f"Peak RSS: {rss}. Most on disk: {self._peak_disk / MB:,.0f} MB.")
        if not self._totals["audited messages"]:
            self._faults["no audit was completed"] += 1
        faults = self._faults + self._bystander.faults
        print(*(f"FAULT, {count:,} times: {fault}" for fault, count in faults.items()), sep="\n")
        return not faults

    def _play_one(self) -> None:
        before = self._faults + self._bystander.faults
        name = self._mix.play_one()
        self._totals["loads"] += 1
        self._peak_disk = max(self._peak_disk, disk_bytes(self.broker))
        with self._alive:
            rss = process.peak_rss_bytes(self.broker.pid) / process.MIB
        self._say(f"{name}; peak RSS {rss:.0f} MiB")
        for fault, count in (self._faults + self._bystander.faults - before).items():
            self._say(f"  FAULT, {count:,} times: {fault}")

    def _repeat(self, task: Callable[[], None]) -> None:
        try:
            while not self._stop.wait(0.5):
                task()
        finally:
            self._stop.set()

    def _kill_later(self) -> None:
        """One time in five, it pauses the broker instead."""
        wait = self._kill_times.uniform(2, 5) if self._small else self._kill_times.uniform(5, 90)
        pauses = self._kill_times.random() < 0.2
        if self._stop.wait(wait):
            return
        with self._alive:
            if pauses:
                os.kill(self.broker.pid, signal.SIGSTOP)
                time.sleep(wait / 18)
                os.kill(self.broker.pid, signal.SIGCONT)
                return
            self._inspect()
            with self._bystander.excused():
                self.broker.kill()
                seconds = self.broker.start()
        self._totals["kills"] += 1
        self._say(f"killed, and serving again after {seconds:.1f} s")

    def _inspect(self) -> None:
        """Checks a process that is about to end."""
        causes = dropped(self.broker)
        self._totals += {f"dropped as {cause}": count for cause, count in causes.items()}
        if causes["missing"]:
            self._faults["a message was counted as missing"] += causes["missing"]
        rss = process.peak_rss_bytes(self.broker.pid)
        self._peak_rss = max(self._peak_rss, rss)
        if rss > self._max_rss and not self._small:
            self._faults["the RSS was over its bound"] += 1

    def _audit(self) -> None:
        """Checks that delivered plus counted equals confirmed, for a session that overflows."""
        with self._alive, closing(Site(self.broker, 120)) as site:
            site.login = self.login
            # A new session, since a kill may have left the last one's count unknown.
            site.connect(AUDITED).disconnect()
            if site.leave_sessions([AUDITED], lambda _: [AUDITED]):
                return
            queue = find_session(self.broker, AUDITED)
            published = site.publish((Message(AUDITED, b"%500d" % n) for n in range(150)), 10)
            numbers: set[bytes] = set()
            reader = site.open(AUDITED, session=True)
            reader.on_message = lambda _, payload: numbers.add(payload)
            reader.settle()
            # The broker may have ended the session, and then counts its messages among all others.
            if queue is None or not reader.session_present:
                return
            counted = drain(site, reader, queue)
        self._totals["audited messages"] += published.confirmed
        if len(numbers) + counted != published.confirmed:
            fault = f"{len(numbers)} delivered and {counted} counted, of {published.confirmed}"
            self._faults[fault] += 1

    def _say(self, text: str) -> None:
        print(f"{time.monotonic() - self._began:7.1f} s  {text}", flush=True)


def find_session(broker: Broker, name: str) -> str | None:
    queues: list[Any] = get(broker, f"queues?kind=session&search={name}")["items"]
    return next((str(queue["id"]) for queue in queues if queue["name"] == name), None)


def drain(site: Site, reader: Client, queue: str) -> int:
    """Reads until the queue is empty, and returns how many messages it has dropped."""
    while site.seconds_left() and not reader.closed:
        pump([reader], lambda _: False, quiet=0.05)
        state = get(site.broker, f"queues/{queue}")
        if state["waiting"] + state["in_flight"] == 0:
            return int(state["dropped"])
    raise BenchError("the audited session did not drain")
