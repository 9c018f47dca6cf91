"""What the kernel says about a running process."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MIB = 1 << 20


def cpu_seconds(pid: int) -> float:
    """User and system time, over all threads."""
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(after_name[11]) + int(after_name[12])) / os.sysconf("SC_CLK_TCK")


def exact_cpu_seconds(pid: int) -> float:
    """As `cpu_seconds`, but exact. Unlike `thread_cpu_seconds`, it has the threads that ended."""
    # This is the clock that clock_getcpuclockid(3) gives, which Python does not wrap.
    return time.clock_gettime(~pid << 3 | 2)


def rss_bytes(pid: int) -> int:
    return 1024 * number(Path(f"/proc/{pid}/status"), "VmRSS")


def anonymous_bytes(pid: int) -> int:
    """The part of the RSS that is not pages of files."""
    return 1024 * number(Path(f"/proc/{pid}/status"), "RssAnon")


def peak_rss_bytes(pid: int) -> int:
    return 1024 * number(Path(f"/proc/{pid}/status"), "VmHWM")


def written_bytes(pid: int) -> int:
    """What the process has sent towards the disk, in whole pages."""
    return number(Path(f"/proc/{pid}/io"), "write_bytes")


def read_bytes(pid: int) -> int:
    """What the process has read from files, even from the page cache. `recv` adds nothing."""
    return number(Path(f"/proc/{pid}/io"), "rchar")


def thread_cpu_seconds(pid: int) -> dict[str, float]:
    """By thread id, and exact, where `cpu_seconds` counts in hundredths."""
    seconds = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            seconds[task.name] = int((task / "schedstat").read_text().split()[0]) / 1e9
    return seconds


def context_switches(pid: int) -> dict[str, int]:
    """By thread, since threads come and go."""
    switches = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            keys = ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
            switches[task.name] = sum(number(task / "status", key) for key in keys)
    return switches


@contextmanager
def on_cores(cores: Iterable[int]) -> Iterator[None]:
    """Confines this process, and the programs that it starts meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def number(file: Path, key: str) -> int:
    return int(fields(file)[key].split()[0])


def fields(file: Path) -> dict[str, str]:
    """The lines of a file of the form `key: value`."""
    lines = (line.partition(":") for line in file.read_text().splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}
