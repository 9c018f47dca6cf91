"""Many queues share one journal. The work should follow the size of the job."""

import time
from itertools import repeat

from harness.client import Message, lifetime
from harness.site import dropped

from .run import MB, Row, Run, names

RETURN_CPU = "CPU for the return, in s"
# Lets the broker write what is pending, and unload it.
SETTLE_SECONDS = 1.5


def own_topics(run: Run) -> None:
    """2,000 sessions return at once, each to 50 messages of 200 bytes on its own topic."""
    devices = names("device", 2000)
    run.leave_sessions(devices, lambda name: [f"to/{name}"])
    messages = [Message(f"to/{name}", bytes(200)) for name in devices] * 50
    run.check_confirmed("Messages", run.publish(messages, v5=False))
    time.sleep(SETTLE_SECONDS)
    with run.cost() as cost:
        delivered = run.drain(devices, 50, quiet=20)
    run.check("Delivered", delivered, "exactly", len(messages))
    run.check("Read, times the backlog", cost.read_bytes / (200 * len(messages)), "at most", 20)
    run.note(RETURN_CPU, cost.cpu_seconds)


def broadcasts(run: Run) -> None:
    """500, and then 5,000 sessions return to 100 broadcasts."""
    seconds = []
    for count in (500, 5000):
        devices, topic = names(f"of{count}-", count), f"all/{count}"
        run.leave_sessions(devices, lambda name: [f"all/{name[2:].partition('-')[0]}"])
        run.publish(repeat(Message(topic, bytes(200)), 100), v5=False)
        time.sleep(SETTLE_SECONDS)
        with run.cost() as cost:
            delivered = run.drain(devices, 100, quiet=20)
        run.check(f"Delivered to {count:,}", delivered, "exactly", 100 * count)
        run.note(f"CPU for {count:,}, in s", cost.cpu_seconds)
        run.note(f"Read for {count:,}, in MB", cost.read_bytes / MB)
        seconds.append(cost.cpu_seconds)
    run.check("CPU for 5,000, times that for 500", seconds[1] / seconds[0], "at most", 15)


def at_quota(run: Run) -> None:
    """20 offline sessions on one filter are at a quota of 16 MiB, and 100 MB more is published."""
    beyond_quota(run, "16MiB", ["tele"] * 20, 17)


def at_quota_own_topics(run: Run) -> None:
    """20 offline sessions, each on its own topic, are at a quota of 4 MiB. 100 MB more comes."""
    beyond_quota(run, "4MiB", names("tele", 20), 85)


def beyond_quota(run: Run, quota: str, topics: list[str], fill_mb: int) -> None:
    run.configure(f'queue.quota = "{quota}"')
    run.leave_sessions(names("", 20), lambda name: [topics[int(name)]])
    messages = [Message(topic, bytes(1000)) for topic in topics]
    run.publish(messages * (50 * fill_mb))
    with run.cost() as cost:
        published = run.publish(messages * 5000)
        time.sleep(SETTLE_SECONDS)
    run.check_confirmed("Messages", published)
    run.check("Read, times what was published", cost.read_bytes / (100 * MB), "at most", 3)
    run.note("CPU, in s", cost.cpu_seconds)


def expiry(run: Run) -> None:
    """20 offline sessions on one filter get 100 MB, which expires after 3 s."""
    sessions = names("dead", 20)
    run.leave_sessions(sessions, lambda _: ["tele"])
    with run.cost() as cost:
        message = Message("tele", bytes(1000), properties=lifetime(3))
        published = run.publish(repeat(message, 100_000))
        expected = len(sessions) * published.confirmed
        while dropped(run.broker).total() < expected and run.seconds_left():
            time.sleep(0.5)
    run.check_confirmed("Messages", published)
    run.check("Counted as expired", dropped(run.broker)["expired"], "exactly", expected)
    run.check("Read, times what was published", cost.read_bytes / (100 * MB), "at most", 3)
    run.note("CPU, in s", cost.cpu_seconds)


ROWS = [
    Row(own_topics, compared=True, times_mosquitto=(RETURN_CPU, 2)),
    Row(broadcasts, compared=True),
    Row(at_quota),
    Row(at_quota_own_topics),
    Row(expiry),
]
