"""The steps of discovery.rs. It must run in a network namespace of its own.

Usage: discovery.py MOTEMQ
"""

import queue
import socket
import subprocess
import sys

from zeroconf import ServiceBrowser, ServiceInfo, ServiceStateChange, Zeroconf

MOTEMQ, ADDRESS, GROUP = sys.argv[1], "192.168.77.5", ("224.0.0.251", 5353)
PORTS = {"_mqtt._tcp.local.": 1883, "_motemq._tcp.local.": 18602, "_motemq._udp.local.": 18602}


def run(*command):
    return subprocess.run(command, check=True, timeout=20, stdout=subprocess.PIPE, text=True).stdout


def browse(zeroconf):
    """Returns a function that waits for one change of every type of service."""
    events = queue.Queue()

    def note(zeroconf, service_type, name, state_change):
        events.put((state_change, service_type, name))

    ServiceBrowser(zeroconf, list(PORTS), handlers=[note])

    def wait_for(wanted):
        names = {}
        while len(names) < len(PORTS):
            change, kind, name = events.get(timeout=20)
            if change == wanted:
                names[kind] = name
        return names

    return wait_for


def check(broker):
    # The network comes up after the broker, as it may at boot.
    while "  access " not in broker.stdout.readline():
        assert broker.poll() is None
    run("ip", "link", "add", "lan", "type", "veth", "peer", "name", "switch")
    run("ip", "address", "add", f"{ADDRESS}/24", "dev", "lan")
    for link in ("lan", "switch"):
        run("ip", "link", "set", link, "up")

    # A name that points to itself, a cut question, and counts that promise too much.
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.bind((ADDRESS, 0))
        header = bytes.fromhex("0000 0000 0001 0000 0000 0000")
        for packet in (
            header + b"\xc0\x0c\0\x0c\0\1",
            header + b"\x05_mq",
            b"\0\0\0\0" + b"\xff" * 8,
        ):
            sender.sendto(packet, GROUP)

    # The broker answers a plain resolver. Its first announcements are over by the second browser.
    run(MOTEMQ, "pub", "tcp://motemq-192-168-77-5.local", "t", "found", "--retain")
    for _ in range(3):
        with Zeroconf([ADDRESS]) as zeroconf:
            for kind, name in browse(zeroconf)(ServiceStateChange.Added).items():
                info = zeroconf.get_service_info(kind, name, timeout=10_000)
                assert (info.parsed_addresses(), info.port) == ([ADDRESS], PORTS[kind]), info

    with Zeroconf([ADDRESS]) as zeroconf:
        kind = "_ssh._tcp.local."
        other = ServiceInfo(kind, f"pi.{kind}", 22, server="pi.local.", parsed_addresses=[ADDRESS])
        zeroconf.register_service(other)
        assert run(MOTEMQ, "sub", "udp://PI.local", "t", "--count", "1") == "found\n"
        run(MOTEMQ, "health", "http://pi.local:8602")

        wait_for = browse(zeroconf)
        wait_for(ServiceStateChange.Added)
        broker.terminate()
        wait_for(ServiceStateChange.Removed)


assert not run("ip", "-oneline", "address"), "this is not a new namespace"
run("ip", "link", "set", "lo", "up")
with subprocess.Popen([MOTEMQ, "serve"], stdout=subprocess.PIPE, text=True) as broker:
    try:
        check(broker)
    finally:
        broker.kill()
print("passed")
