"""Memory, disk or a quota runs short. Only the clients that hold the most should notice."""

import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

from harness.brokers import find
from harness.client import Message, alias, pump, settle
from harness.site import Published, disk_bytes, dropped

from .run import MB, Row, Run, names


def account_backlog(run: Run) -> None:
    """One account has 100 dead sessions with 16 MB. It sends 10 commands to another session."""
    run.configure(account=True)
    run.leave_sessions(["valve"], lambda _: ["commands/valve"])
    with run.bystander():
        run.leave_sessions(names("dead", 100), lambda _: ["tele/#"])
        run.check_confirmed("Readings", run.publish(repeat(Message("tele/a", bytes(1000)), 16_500)))
        commands = run.publish(repeat(Message("commands/valve", bytes(1000)), 10))
        state = run.publish([Message("state/valve", bytes(1000), retain=True)])
    run.check_confirmed("Commands", commands)
    run.check("Commands delivered", run.drain(["valve"], 10, quiet=2), "exactly", 10)
    run.check_confirmed("Retained values", state)


def account_broadcast(run: Run) -> None:
    """One account sends 1 MB to 2,000 offline sessions."""
    run.configure(account=True)
    devices = names("device", 2000)
    run.leave_sessions(devices, lambda _: ["firmware"])
    with run.bystander():
        run.check_confirmed("Broadcasts", run.publish([Message("firmware", bytes(MB))]))
    run.check("Counted as dropped", dropped(run.broker).total(), "exactly", 0)
    run.check("Delivered to every 100th session", run.drain(devices[::100], 1, 2), "exactly", 20)


def silent_sessions(run: Run) -> None:
    """2,000 sessions go silent with TCP open, and 500 messages of 20 bytes are broadcast."""
    silent(run, session=True)


def silent_watches(run: Run) -> None:
    """2,000 clean clients go silent with TCP open, and 500 messages of 20 bytes are broadcast."""
    silent(run, session=False)


def silent(run: Run, session: bool) -> None:
    with run.bystander():
        run.crowd(names("silent", 2000), lambda _: ["all"], session=session, keep_alive=600)
        run.check_confirmed("Broadcasts", run.publish(repeat(Message("all", bytes(20)), 500), 5))
        time.sleep(3)


def dead_crowd(run: Run) -> None:
    """As dead-crowd-full, with a sixteenth of the disk quota and of the messages."""
    crowd_on_one_filter(run, 16)


def dead_crowd_full(run: Run) -> None:
    """2,000 dead sessions share a filter, and get 35 MB in messages of 100 bytes."""
    crowd_on_one_filter(run, 1)


def crowd_on_one_filter(run: Run, divisor: int) -> None:
    run.configure(f'disk.quota = "{2048 // divisor}MiB"')
    count = 350_000 // divisor
    with run.bystander():
        run.leave_sessions(names("dead", 2000), lambda _: ["tele/#"])
        run.check_confirmed("Readings", run.publish(repeat(Message("tele/a", bytes(100)), count)))
    run.note("Disk used, times the payloads", disk_bytes(run.broker) / (100 * count))


def random_ids(run: Run) -> None:
    """An app with random ids leaves 3,000 sessions of 20 filters. A retained value changes."""
    run.publish([Message("lamp", b"on", retain=True)])
    with run.bystander():
        refused = run.leave_sessions(
            names("app-5f3a9c02-", 3000),
            lambda name: [f"app/{name}/device{number}/state" for number in range(20)],
        )
        run.note("The app's sessions that were refused something", refused)
        changed = run.publish([Message("lamp", b"off", retain=True)], v5=False)
    run.check_confirmed("Retained `off` over `on`", changed)


def pictures(run: Run) -> None:
    """30 subscribers have stalled, and 150 pictures of 2 MB are published."""
    stalled_cameras(run, session=False)


def pictures_to_sessions(run: Run) -> None:
    """30 subscribers with sessions have stalled, and 150 pictures of 2 MB are published."""
    stalled_cameras(run, session=True)


def stalled_cameras(run: Run, session: bool) -> None:
    picture = bytes(2 * MB)
    with run.bystander():
        run.crowd(names("camera", 30), lambda name: [name], small_buffer=True, session=session)
        messages = (Message(f"camera{number % 30}", picture) for number in range(150))
        run.check_confirmed("Pictures", run.publish(messages, 1, v5=False))


def flood(run: Run) -> None:
    """An unpaced QoS 0 publisher sends 500 MB to an offline session."""
    run.leave_sessions(["archive"], lambda _: ["flood"])
    # The bystanders wait for the disk most of the time, so one more publishes without waiting.
    sensor, sent = run.connect("sensor", v5=True), 0
    with run.bystander(), ThreadPoolExecutor() as pool:
        flooded = pool.submit(run.flood, Message("flood", bytes(1000), qos=0), 60, 500 * MB)
        while not flooded.done():
            sensor.publish([Message("sensor", bytes(1000))])
            sent += 1
            time.sleep(0.01)
    sensor.settle()
    run.note("Sent by the flooder", flooded.result())
    run.check_confirmed("Readings", Published(sensor.confirmed, sent - sensor.confirmed))


def aliases(run: Run) -> None:
    """1,500 MQTT 5 clients set 64 aliases each, to forbidden topics of 1,000 bytes."""
    run.configure('anonymous.deny_publish = ["secret/#"]')
    messages = [Message(f"secret/{n:0993}", b"", properties=alias(n + 1)) for n in range(64)]
    with run.bystander():
        for batch in run.batches(names("alias", 1500), 50):
            clients = run.crowd(batch, lambda _: [], v5=True)
            for client in clients:
                client.publish(messages)
            settle(clients)
        time.sleep(1)


def rising_sizes(run: Run) -> None:
    """Watchers have stalled, and the messages rise from 64 bytes to 3 MB."""
    shuffled = random.Random(0)
    with run.bystander():
        for size in (64, 512, 4096, 30_000, 100_000, 400_000, MB, 3 * MB):
            # New watchers, because the broker may have disconnected the earlier ones.
            topics = names(f"size{size}-", 8)
            run.crowd(topics, lambda name: [name], small_buffer=True)
            count = 70 * MB // (size + 200)
            for batch in run.batches(range(count), 1 + count // 8):
                publisher = run.connect("")
                encoded = [publisher.encode(Message(each, bytes(size), qos=0)) for each in topics]
                publisher.send(b"".join(shuffled.choices(encoded, k=len(batch))))
                publisher.ping()
                publisher.settle()
                publisher.close()


def rising_sizes_limited(run: Run) -> None:
    """As rising-sizes, with 128 MiB of address space."""
    run.broker.wrapper = [find("prlimit"), f"--as={128 << 20}"]
    run.configure()
    rising_sizes(run)


def lines_beside_flood(run: Run) -> None:
    """`motemq pub --lines` sends 20,000 lines beside a QoS 0 flood."""
    run.leave_sessions(["archive", "lines"], lambda name: [name])
    message = Message("archive", bytes(1000), qos=0)
    flooder = threading.Thread(target=run.flood, args=(message, 60, 500 * MB))
    flooder.start()
    while flooder.is_alive() and disk_bytes(run.broker) < 30 * MB:
        time.sleep(0.01)
    publisher = publish_lines(run)
    flooder.join()
    check_lines(run, publisher)


def lines_to_full_queue(run: Run) -> None:
    """`motemq pub --lines` sends 20,000 lines to a `reject` queue that is full for 2 s."""
    run.configure("[[queue.rule]]", 'session = "lines"', 'quota = "1MiB"', 'when_full = "reject"')
    run.leave_sessions(["lines"], lambda name: [name])
    publisher = publish_lines(run)
    time.sleep(2)
    check_lines(run, publisher)


def publish_lines(run: Run) -> subprocess.Popen[bytes]:
    file = run.broker.folder / "lines"
    file.write_text("".join(f"{number:0200}\n" for number in range(20_000)))
    command = [str(run.broker.options.binary), "pub", "--lines", run.broker.url(), "lines"]
    with file.open() as lines:
        return subprocess.Popen(command, stdin=lines, stderr=subprocess.DEVNULL)


def check_lines(run: Run, publisher: subprocess.Popen[bytes]) -> None:
    lines: list[int] = []
    reader = run.open("lines", session=True)
    reader.on_message = lambda _, payload: lines.append(int(payload))
    pump([reader], lambda _: len(lines) >= 20_000, run.seconds_left(), quiet=6)
    try:
        publisher.wait(5)
    except subprocess.TimeoutExpired:
        publisher.kill()
    run.check("Its exit status", publisher.wait(), "exactly", 0)
    run.check("Lines delivered", len(set(lines)), "exactly", 20_000)
    run.note("Lines that came after a later one", sum(map(int.__gt__, lines, lines[1:])))


ROWS = [
    Row(account_backlog),
    Row(account_broadcast),
    Row(silent_sessions, compared=True),
    Row(silent_watches, compared=True),
    Row(dead_crowd),
    Row(dead_crowd_full, slow=True),
    Row(random_ids, compared=True),
    Row(pictures, compared=True),
    Row(pictures_to_sessions, compared=True),
    Row(flood),
    Row(aliases),
    Row(rising_sizes),
    Row(rising_sizes_limited),
    Row(lines_beside_flood),
    Row(lines_to_full_queue),
]
