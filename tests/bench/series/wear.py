"""What a small site costs in writes and in memory, and what an idle store writes."""

import time
from itertools import groupby

from harness import process
from harness.results import Figure, Results, Target
from harness.runner import Row

from .mote import OFF, DatedMote, Mote, encode
from .readings import DAY, FLUSH, SECOND, by_flush, made_up, sensors
from .store import Store, on_store, wait_until

SERIES = 200
PERIOD = 10 * SECOND
# Stands for the 5 minutes of history.flush. It is long enough to send what they would bring.
QUICK_FLUSH = 'history.flush = "60ms"'
# The peers write by the clock, so they are watched in real time, once they have made their files.
WARM_UP, WATCHED = 20 * SECOND, 60 * SECOND
IDLE_SECONDS = 10

SITE = f"{SERIES} series, each read every {PERIOD // SECOND} s"
WRITTEN = Figure(SITE, f"MB written a day (the peers: scaled from {WATCHED // SECOND} s)")
RSS = Figure(SITE, "RSS at the end, in MiB")
ADDED = Figure(SITE, "RSS over that of `history.topics = []`, in MiB")
IDLE = Figure("Idle, after a few readings", f"Bytes written in {IDLE_SECONDS} s")


def site(store: Store, results: Results) -> None:
    if isinstance(store, Mote):
        quickened_day(store, results)
    else:
        watched_minute(store, results)


def quickened_day(mote: Mote, results: Results) -> None:
    """A whole day, with each of its flushes and merges, but without the waits between them.

    Every file is synced, so the kernel counts the same pages as it would in real time.
    """
    with DatedMote.running(mote.options) as plain:
        assert isinstance(plain, Mote)
        plain.restart(OFF)
        mote.restart(QUICK_FLUSH)
        before = process.written_bytes(mote.pid)
        for batch in by_flush(made_up(sensors(SERIES), PERIOD, DAY)):
            packets = encode(batch)
            plain.publish(packets)
            publish_and_await_flush(mote, packets)
        results.add(WRITTEN, mote, (process.written_bytes(mote.pid) - before) / 1e6)
        rss, plain_rss = (process.rss_bytes(each.pid) / process.MIB for each in (mote, plain))
        heap, plain_heap = (process.anonymous_bytes(it.pid) / process.MIB for it in (mote, plain))
    results.add(RSS, mote, rss)
    results.add(ADDED, mote, rss - plain_rss)
    results.add(Figure(SITE, "The part of that which is not code"), mote, heap - plain_heap)
    mote.check_nothing_skipped()
    stored = sum(path.stat().st_size for path in mote.files())
    results.add(Figure(SITE, "MB stored after the day"), mote, stored / 1e6)
    flushes = Figure(SITE, f"Flushes (a real day has {DAY // FLUSH}, and more cost more)")
    results.add(flushes, mote, last_batch(mote))


def publish_and_await_flush(mote: Mote, packets: bytes) -> None:
    """Asking for a flush would write a snapshot too."""
    before = last_batch(mote)
    mote.publish(packets)
    wait_until(lambda: last_batch(mote) > before, "a flush", pause=0.005)


def last_batch(mote: Mote) -> int:
    """A file's name starts with the numbers of the first and the last batch in it."""
    names = (path.name for path in mote.files() if path.suffix == ".readings")
    return max((int(name.split("-")[1]) for name in names), default=0)


def watched_minute(store: Store, results: Results) -> None:
    """Each round of readings is one request, which is the least that they could be."""
    readings = made_up(sensors(SERIES), PERIOD, WARM_UP + WATCHED)
    counts, began = [], time.monotonic()
    for _, batch in groupby(readings, lambda each: each.time // PERIOD):
        counts.append(process.written_bytes(store.pid))
        now = int(time.time() * SECOND) - PERIOD
        store.send([each._replace(time=now + each.time % PERIOD) for each in batch])
        time.sleep(max(0, began + len(counts) * PERIOD / SECOND - time.monotonic()))
    written = process.written_bytes(store.pid) - counts[WARM_UP // PERIOD]
    results.add(WRITTEN, store, written * DAY / WATCHED / 1e6)
    results.add(RSS, store, process.rss_bytes(store.pid) / process.MIB)


def idle(store: Store, results: Results) -> None:
    """MoteMQ has the quick flush, so that a timer that wrote would do so many times."""
    if isinstance(store, Mote):
        store.restart(QUICK_FLUSH)
    store.load(made_up(sensors(SERIES), PERIOD, 3 * PERIOD))
    time.sleep(IDLE_SECONDS)
    before = process.written_bytes(store.pid)
    time.sleep(IDLE_SECONDS)
    results.add(IDLE, store, process.written_bytes(store.pid) - before)
    results.add(
        Figure(IDLE.table, "RSS, in MiB"), store, process.rss_bytes(store.pid) / process.MIB
    )


ROWS = [Row("wear", on_store(site), max_rounds=1), Row("idle", on_store(idle), max_rounds=1)]
TARGETS = [
    Target(f"{SITE}. MB written a day", WRITTEN, at_most=10, of=DatedMote),
    Target(f"{SITE}. MiB added to RSS", ADDED, at_most=1, of=DatedMote),
    Target("Idle. Bytes written", IDLE, at_most=0, of=DatedMote),
]
