"""Other bad habits of clients. None of them should cost a bystander anything."""

import time
from itertools import repeat

from harness.client import Message, pump, settle
from harness.site import disk_bytes

from .run import MB, Row, Run, names


def subscription_churn(run: Run) -> None:
    """A session subscribes to 300,000 different filters, and unsubscribes from each again."""
    run.configure('disk.quota = "16MiB"')
    with run.bystander():
        client = run.connect("restless", session=True)
        for filters in run.batches((f"app/{n:040}/state" for n in range(300_000)), 500):
            client.subscribe(filters)
            client.unsubscribe(filters)
            client.settle()
    run.check("Its subscriptions refused", client.refusals.total() + client.closed, "exactly", 0)
    run.check("On disk, times the quota", disk_bytes(run.broker) / (16 << 20), "at most", 1)


def large_wills(run: Run) -> None:
    """1,500 clients connect with wills of 60 kB, and stay."""
    will = Message("wills", bytes(60_000))
    with run.bystander():
        clients = run.crowd(names("client", 1500), lambda _: [], will=will)
        run.note("Accepted", sum(client.accepted for client in clients))
        time.sleep(1)


def many_wills(run: Run) -> None:
    """10,000 clients with retained wills lose their connections at once."""
    run.leave_sessions(["monitor"], lambda _: ["status/#"])
    with run.bystander():
        clients = []
        for batch in run.batches(names("device", 10_000), 250):
            wills = {name: Message(f"status/{name}", b"offline", retain=True) for name in batch}
            clients += [run.open(name, will=will) for name, will in wills.items()]
            settle(clients[-250:])
        for client in clients:
            client.close(reset=True)
        run.check("Wills delivered", run.drain(["monitor"], 10_000), "exactly", 10_000)


def many_schedules(run: Run) -> None:
    """A client schedules 700,000 messages for tomorrow."""
    with run.bystander():
        scheduled = run.publish(repeat(Message("$delayed/86400/later", b"1"), 700_000), 1000)
        run.note("Accepted", scheduled.confirmed)


def schedules_at_once(run: Run) -> None:
    """100 MB of scheduled messages come due within a second or two, for an offline session."""
    run.leave_sessions(["worker"], lambda _: ["later"])
    with run.bystander(pause=0.01):
        due = time.monotonic() + 8
        delays = (max(1, round(due - time.monotonic())) for _ in range(10_000))
        payload = bytes(10_000)
        sent = run.publish((Message(f"$delayed/{delay}/later", payload) for delay in delays), 100)
        time.sleep(max(0, due + 2 - time.monotonic()))
    run.check("Delivered", run.drain(["worker"], sent.confirmed), "exactly", sent.confirmed)


def reconnect_storm(run: Run) -> None:
    """2,000 sessions with a backlog connect 10 times over, and never ack."""
    devices = names("device", 2000)
    run.leave_sessions(devices, lambda _: ["all"])
    run.publish(repeat(Message("all", bytes(1000)), 20))
    with run.bystander(), run.cost() as cost:
        for _ in run.batches(range(10), 1):
            clients = [run.open(name, session=True) for name in devices]
            for client in clients:
                client.acks = False
            pump(clients, lambda client: client.accepted)
            for client in clients:
                client.close(reset=True)
    run.note("CPU, in s", cost.cpu_seconds)
    run.check("Delivered afterwards", run.drain(devices, 20), "exactly", 40_000)


def two_leaky_apps(run: Run) -> None:
    """Two apps take turns to leave 60,000 dead sessions, of 1 and of 10 filters."""
    with run.bystander():
        refused = 0
        for (turn,) in run.batches(range(30), 1):
            refused += run.leave_sessions(names(f"a{turn}-", 1500), lambda name: [f"a/{name}"])
            refused += run.leave_sessions(
                names(f"b{turn}-", 500), lambda name: [f"b/{name}/{n}" for n in range(10)]
            )
        run.note("Their sessions that were refused something", refused)


def many_groups(run: Run) -> None:
    """An app with random group names leaves 3,000 sessions, each in 20 groups."""
    with run.bystander():
        refused = run.leave_sessions(
            names("app", 3000), lambda name: [f"$share/{name}/jobs/{n}" for n in range(20)]
        )
        run.note("Its sessions that were refused something", refused)
        run.check_confirmed("Jobs", run.publish(repeat(Message("jobs/0", bytes(1000)), 1000)))


def deep_filters(run: Run) -> None:
    """One connected client subscribes to 2,000 filters of 500 levels."""
    with run.bystander():
        client = run.connect("deep")
        for batch in run.batches(range(2000), 10):
            client.subscribe([f"{number}" + "/+" * 500 for number in batch])
            client.settle()
        run.note("Its requests refused", client.refusals.total())


def many_filters(run: Run) -> None:
    """Ten connected clients subscribe to 20,000 filters each."""
    with run.bystander():
        for client in run.crowd(names("greedy", 10), lambda _: []):
            for batch in run.batches(range(20_000), 500):
                client.subscribe([f"{client.hello.name}/{number}/state" for number in batch])
                client.settle()


def unreleased_ids(run: Run) -> None:
    """20 sessions publish 60,000 messages each at QoS 2, and release none."""
    with run.bystander():
        for client in run.crowd(names("careless", 20), lambda _: [], session=True):
            for batch in run.batches(repeat(Message("nobody", b"1", qos=2), 60_000), 5000):
                client.publish(batch)
                client.settle()


def unfinished_frames(run: Run) -> None:
    """100 clients stop halfway through a publish of 1 MB. Then another publishes 1 MB."""
    message = Message("pictures", bytes(MB))
    with run.bystander():
        for client in run.crowd(names("slow", 100), lambda _: []):
            client.send(client.encode(message)[: MB // 2])
        time.sleep(3)
        run.check_confirmed("Whole pictures", run.publish([message]))


def retained_hoard(run: Run) -> None:
    """A client retains values under 300,000 random topics."""
    with run.bystander():
        topics = (f"app/{number:032}/state" for number in range(300_000))
        retained = run.publish(Message(topic, bytes(100), retain=True) for topic in topics)
        run.note("Accepted", retained.confirmed)


def retained_readers(run: Run) -> None:
    """500 clients subscribe to 20,000 retained values at QoS 1, and never ack."""
    run.publish(Message(topic, bytes(100), retain=True) for topic in names("state/", 20_000))
    with run.bystander():
        run.crowd(names("panel", 500), lambda _: ["state/#"], session=True)
        time.sleep(3)


def busy_qos1_publishers(run: Run) -> None:
    """200 publishers each send 1,000 messages of 1 kB at QoS 1, without waiting."""
    run.leave_sessions(["archive"], lambda _: ["tele"])
    with run.bystander(pause=0.002):
        clients = run.crowd(names("eager", 200), lambda _: [], v5=True)
        for client in clients:
            client.publish([Message("tele", bytes(1000))] * 1000)
        settle(clients)
    confirmed = sum(client.confirmed for client in clients)
    run.check("Delivered", run.drain(["archive"], confirmed), "exactly", confirmed)


ROWS = [
    Row(subscription_churn),
    Row(large_wills),
    Row(many_wills),
    Row(many_schedules),
    Row(schedules_at_once),
    Row(reconnect_storm),
    Row(two_leaky_apps),
    Row(many_groups),
    Row(deep_filters),
    Row(many_filters),
    Row(unreleased_ids),
    Row(unfinished_frames),
    Row(retained_hoard),
    Row(retained_readers),
    Row(busy_qos1_publishers),
]
