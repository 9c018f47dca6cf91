"""Much work arrives at once. It should hold up nobody else."""

import multiprocessing
import os
import signal
import socket
import ssl
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection

from harness import process
from harness.brokers import HOST, Broker, MoteMQ, find, free_ports
from harness.client import TIMEOUT, Client, Hello, Message, pump, settle

from .run import Row, Run, names


@contextmanager
def timed_pings(run: Run) -> Iterator[None]:
    """Pings from another process, which the load's own Python cannot hold up."""
    ours, theirs = multiprocessing.Pipe()
    pinger = multiprocessing.get_context("fork").Process(target=ping, args=(run.broker, theirs))
    pinger.start()
    theirs.close()
    ours.recv()
    try:
        yield
    finally:
        ours.send("stop")
        slowest, busiest = ours.recv()
        pinger.join()
    run.check("Slowest ping, in ms", 1000 * slowest, "at most", 50)
    # A busy machine stretches the first figure, but not this one.
    run.check("Most CPU of the message thread during a ping, in ms", 1000 * busiest, "at most", 50)


def ping(broker: Broker, parent: Connection) -> None:
    assert broker.child
    pid = broker.child.pid
    client = Client(broker.port, Hello("pinger"))
    # The message thread is the one that works when there is nothing to do but answer pings.
    before = process.thread_cpu_seconds(pid)
    for _ in range(200):
        client.ping()
        client.settle()
    after = process.thread_cpu_seconds(pid)
    thread = max(after, key=lambda each: after[each] - before.get(each, 0))
    parent.send("ready")
    slowest = busiest = 0.0
    while not parent.poll(0.005):
        began = time.monotonic()
        client.ping()
        cpu = process.thread_cpu_seconds(pid)[thread]
        slowest = max(slowest, time.monotonic() - began if client.settle() else TIMEOUT)
        busiest = max(busiest, process.thread_cpu_seconds(pid)[thread] - cpu)
    parent.send((slowest, busiest))


def wildcards(run: Run) -> None:
    """1,000 clients subscribe to `+/devN/set` among 50,000 retained values."""
    topics = [f"site{site}/dev{device}/state" for site in range(49) for device in range(1000)]
    topics += [f"site0/dev{device}/set" for device in range(1000)]
    retained = run.publish((Message(topic, b"1", retain=True) for topic in topics), v5=False)
    run.check_confirmed("Retained values", retained)
    clients = run.crowd(names("dev", 1000), lambda _: [])
    with timed_pings(run), run.cost() as cost:
        for client in clients:
            client.subscribe([f"+/{client.hello.name}/set"])
        pump(clients, lambda client: client.received > 0, run.seconds_left())
    run.check("Values delivered", sum(client.received for client in clients), "exactly", 1000)
    run.note("CPU, in s", cost.cpu_seconds)


def tls_hellos(run: Run) -> None:
    """2,000 TLS hellos arrive at once, and the broker has an RSA key."""
    port, settings = tls_settings(run.broker)
    run.configure(*settings)
    hello, answered = client_hello(), 0
    with ExitStack() as stack:
        address = (HOST, port)
        peers = [stack.enter_context(socket.create_connection(address, 15)) for _ in range(2000)]
        with timed_pings(run), run.cost() as cost:
            for peer in peers:
                peer.sendall(hello)
            for peer in peers:
                with suppress(OSError):
                    answered += peer.recv(1) == b"\x16"
    run.note("Hellos answered", answered)
    run.note("CPU, in s", cost.cpu_seconds)


def tls_settings(broker: Broker) -> tuple[int, list[str]]:
    """Makes an RSA key, and returns a port and the settings that serve TLS on it."""
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=pi -keyout key.pem -out cert.pem"
    openssl = [find("openssl"), *request.split()]
    subprocess.run(openssl, cwd=broker.folder, check=True, capture_output=True)
    (port,) = free_ports(1)
    if not isinstance(broker, MoteMQ):
        return port, [f"listener {port} {HOST}", "certfile cert.pem", "keyfile key.pem"]
    listen = f'server.listen = ["{broker.url()}", "tls://{HOST}:{port}"]'
    return port, [listen, 'tls.cert = "cert.pem"', 'tls.key = "key.pem"']


def client_hello() -> bytes:
    output = ssl.MemoryBIO()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), output, False, "pi")
    with suppress(ssl.SSLWantReadError):
        client.do_handshake()
    return output.read()


def pause(run: Run) -> None:
    """The broker is paused for 5 s, while 200 clients with a keep-alive of 2 s go on pinging."""
    watcher = run.connect("watcher", "wills")
    will = Message("wills", b"gone")
    clients = run.crowd(names("healthy", 200), lambda _: [], keep_alive=2, will=will)
    pid = run.broker.pid
    for second in range(8):
        if second in (1, 6):
            os.kill(pid, signal.SIGSTOP if second == 1 else signal.SIGCONT)
        for client in clients:
            client.ping()
        time.sleep(1)
    settle(clients)
    watcher.ping()
    watcher.settle()
    run.check("Clients disconnected", sum(client.closed for client in clients), "exactly", 0)
    run.check("Wills published", watcher.received, "exactly", 0)


ROWS = [Row(wildcards, compared=True), Row(tls_hellos, compared=True), Row(pause, compared=True)]
