"""The disk fails, or the broker is killed. Every loss should be counted, and nothing else."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from harness import BenchError, process
from harness.brokers import find
from harness.client import Message, pump
from harness.site import disk_bytes, dropped, segments

from .run import Row, Run, names

BACKLOG = 30_000


def deleted_segment(run: Run) -> None:
    """An early segment is deleted under a backlog of 30,000."""
    damaged(run, 1, Path.unlink)


def deleted_late_segment(run: Run) -> None:
    """A segment that recovery replays is deleted under a backlog of 30,000."""
    damaged(run, -2, Path.unlink)


def emptied_segment(run: Run) -> None:
    """An early segment is emptied under a backlog of 30,000."""
    damaged(run, 1, lambda file: file.write_bytes(b""))


def zeroed_page(run: Run) -> None:
    """4 KiB of an early segment are zeroed under a backlog of 30,000."""
    damaged(run, 1, zero_a_page)


def zeroed_late_page(run: Run) -> None:
    """4 KiB of a segment that recovery replays are zeroed under a backlog of 30,000."""
    damaged(run, -2, zero_a_page)


def zero_a_page(file: Path) -> None:
    with file.open("r+b") as opened:
        opened.seek(1 << 20)
        opened.write(bytes(4096))


def damaged(run: Run, which: int, damage: Callable[[Path], object]) -> None:
    damage(leave_backlog(run)[which])
    check = [str(run.broker.options.binary), "data", "check", "--data-dir", "data"]
    checked = subprocess.run(check, cwd=run.broker.folder, capture_output=True, text=True)
    run.check("`data check` finds no damage", int("no damage" in checked.stdout), "exactly", 0)
    log = run.broker.folder / "log"
    log.write_text("")
    run.broker.start()
    delivered, counted = drain_backlog(run)
    run.note("Delivered", delivered)
    run.check("Delivered plus counted", delivered + counted, "exactly", BACKLOG)
    warnings = [line for line in log.read_text().splitlines() if "WARN" in line or "ERROR" in line]
    run.check("The log is silent", int(not warnings), "exactly", 0)


def leave_backlog(run: Run) -> list[Path]:
    """Kills the broker, and returns the segments."""
    run.leave_sessions(["archive"], lambda _: ["tele"])
    run.publish(Message("tele", b"%1000d" % number) for number in range(BACKLOG))
    run.broker.kill()
    return segments(run.broker)


def drain_backlog(run: Run) -> tuple[int, int]:
    """Returns how many messages were delivered, and how many were counted as dropped."""
    numbers: set[int] = set()
    reader = run.open("archive", session=True)
    reader.on_message = lambda _, payload: numbers.add(int(payload))
    pump([reader], lambda _: BACKLOG - 1 in numbers, run.seconds_left(), quiet=10)
    pump([reader], lambda _: False, quiet=0.5)
    reader.disconnect()
    return len(numbers), dropped(run.broker).total()


def failing_reads(run: Run) -> None:
    """Reads of an early segment fail for 3 s, under a backlog of 30,000."""
    unreadable(run, 0)


def failing_reads_at_start(run: Run) -> None:
    """Reads of a segment that recovery replays fail for 3 s, under a backlog of 30,000."""
    unreadable(run, -2)


def unreadable(run: Run, which: int) -> None:
    file, calls = leave_backlog(run)[which], "read,pread64,readv,preadv"
    strace = [find("strace"), "--daemonize", "--follow-forks", "--interruptible=1", "-o", "reads"]
    fault = [f"--trace-path={file}", f"--trace={calls}", f"--inject={calls}:error=EIO:when=2+"]
    run.broker.wrapper = strace + fault

    def end_fault() -> None:
        with suppress(BenchError):
            if tracer := process.number(Path(f"/proc/{run.broker.pid}/status"), "TracerPid"):
                os.kill(tracer, signal.SIGTERM)

    timer = threading.Timer(3, end_fault)
    timer.start()
    try:
        run.broker.start()
    except BenchError:
        run.note("The broker exited, and was started again", 1)
        run.broker.wrapper = []
        run.broker.start()
    delivered, counted = drain_backlog(run)
    timer.join()
    if "INJECTED" not in (run.broker.folder / "reads").read_text():
        raise BenchError("strace made no read fail")
    run.check("Delivered", delivered, "exactly", BACKLOG)
    run.check("Counted as dropped", counted, "exactly", 0)
    copies = list((run.broker.folder / "data").glob("*.damaged"))
    run.check("Files set aside as damaged", len(copies), "exactly", 0)


def kills(run: Run) -> None:
    """The broker is killed 5 times while 4 sessions receive and ack."""
    sessions, missing = names("worker", 4), 0
    run.leave_sessions(sessions, lambda _: ["jobs"])
    for kill in range(5):
        workers = [run.open(name, session=True) for name in sessions]
        publisher = run.connect("")
        end = time.monotonic() + 1.1 + 0.17 * kill
        while time.monotonic() < end:
            publisher.publish([Message("jobs", bytes(100))] * 100)
            pump(workers, lambda _: False, quiet=0.001)
        publisher.publish([Message("jobs", bytes(100))] * 500)
        run.broker.restart()
        run.drain(sessions, 1 << 30, quiet=0.5)
        missing += dropped(run.broker)["missing"]
    run.check("Counted as missing", missing, "exactly", 0)


def retained_qos0(run: Run) -> None:
    """Retained QoS 0 values of 40 MB in all meet a disk quota of 16 MiB, for 70 s."""
    run.configure('disk.quota = "16MiB"')
    run.deadline += 70
    peak, end = 0, time.monotonic() + 70
    for turn in count():
        if turn % 1000 == 0:
            payload = b"%10000d" % turn
            run.publish(Message(topic, payload, 0, retain=True) for topic in names("state/", 4000))
        peak = max(peak, disk_bytes(run.broker))
        time.sleep(0.01)
        if time.monotonic() > end:
            break
    run.check("Most on disk, times the quota", peak / (16 << 20), "at most", 1)


ROWS = [
    Row(deleted_segment),
    Row(deleted_late_segment),
    Row(emptied_segment),
    Row(zeroed_page),
    Row(zeroed_late_page),
    Row(failing_reads),
    Row(failing_reads_at_start),
    Row(kills),
    Row(retained_qos0),
]
