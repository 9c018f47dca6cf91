"""The C client against a real broker, on a host and on a Cortex-M3 in QEMU.

Usage: scenarios.py BROKER_BINARY BUILD_FOLDER SEEDS
"""

import multiprocessing
import random
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from device import Device
from rig import spawn
from rig.board import Board
from rig.broker import KEY, SECRET, Broker, Reader
from rig.relay import Datagrams


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"found {found!r}, and wanted {wanted!r}")


def payloads(broker: Broker, topic: str) -> list[str]:
    """All that the group `check` has for the topic."""
    broker.publish(topic, "end")
    return list(iter(broker.read(topic, "check").line, "end"))


def reconfigure(broker: Broker, settings: str) -> None:
    (broker.folder / "motemq.toml").write_text(settings)
    broker.restart()


def lossy(scheme: str, seed: int, broker: Broker, build: Path) -> None:
    """Through 20% loss, resets and a killed broker, each reading is queued once and in order."""
    rng = random.Random(seed)
    device = Device(build / "device", broker, scheme, loss=20, seed=seed, speed=5)
    readings = [f"r{number}" + "x" * rng.randrange(200) for number in range(100)]
    commands = [f"c{number}" for number in range(len(readings) // 5)]
    broker.create_group("loose", "check")
    device.do("publish ready 1 after the subscribe")
    device.flush()
    killed_at = rng.randrange(len(readings))
    for number, reading in enumerate(readings):
        device.do(f"publish readings 1 {reading}")
        device.do(f"publish loose 0 q{number}")
        if number % 5 == 0:
            broker.publish("commands/valve", commands[number // 5])
        device.until(lambda: device.pending < 10)
        if number == killed_at:
            broker.restart()
        if rng.random() < 0.05 and scheme == "udp":
            device.do("sleep 60")
            device.reach("asleep")
            device.do("reset 1000")
        elif rng.random() < 0.03:
            device.do("reset 0")
    device.until(lambda: set(device.payloads()) == set(commands))
    device.do("close")
    device.reach("stopped")
    expect((device.pending, device.dropped, device.rejected), (0, 0, 0))
    expect(payloads(broker, "readings"), readings)
    loose = payloads(broker, "loose")
    expect(0 < len(loose) == len(set(loose)), True)


def offline(drop_newest: bool, broker: Broker, build: Path) -> None:
    """A sleeper takes 200 readings, a minute apart, with the broker away, and gets them back."""
    settings = {"drop_newest": 1} if drop_newest else {}
    device = Device(build / "device", broker, "udp", outbox=150 * 29, **settings)
    broker.create_group("commands/late", "check")
    device.do("sleep 60")
    device.reach("asleep")
    broker.process.kill()
    broker.process.wait()
    taken = []
    for number in range(200):
        device.do(f"publish commands/late 1 r{number:03}")
        taken.append(time.time() - 60 * (200 - number))
        device.do("sleep 60")
        device.do("poll")
        device.do("reset 60000")
    broker.restart()
    device.do("sleep 60")
    device.reach("asleep")
    expect((device.pending, device.dropped), (0, 50))
    kept = range(150) if drop_newest else range(50, 200)
    expect(payloads(broker, "commands/late"), [f"r{number:03}" for number in kept])
    for number, message in zip(kept, device.messages, strict=True):
        expect(abs(int(message[3]) / 1000 - taken[number]) < 20, True)


def sleeper(broker: Broker, build: Path) -> None:
    """A wake costs a datagram each way, commands wait for it, and sleep sets off no will."""
    device = Device(build / "device", broker, "udp", keep_alive=1)
    device.do("sleep 60")
    device.reach("asleep")
    time.sleep(2)
    costs = []
    for number in range(5):
        before = device.sent, device.received
        device.do("reset 0")
        device.do(f"publish readings 1 r{number}")
        device.do("sleep 60")
        device.reach("asleep")
        costs.append((device.sent - before[0], device.received - before[1]))
    # On a busy machine, some wakes resend.
    expect(min(costs), (1, 1))

    # More than the broker may send to a new port without a challenge.
    commands = [f"c{number}" + "x" * 200 for number in range(10)]
    for command in commands:
        broker.publish("commands/valve", command)
    device.do("reset 0")
    device.do("sleep 60")
    device.reach("asleep")
    expect(device.payloads(), commands)
    device.do("close")
    device.reach("stopped")
    expect(payloads(broker, "readings"), [f"r{number}" for number in range(5)])
    expect((payloads(broker, "will"), device.errors), ([], []))


def awake(scheme: str, broker: Broker, build: Path) -> None:
    """Retained values and QoS 0 arrive, pings keep the connection, and vanishing sends the will."""
    broker.publish("commands/mode", "eco", "--retain")
    will = broker.read("will", "check")
    device = Device(build / "device", broker, scheme, keep_alive=2)
    device.until(lambda: device.messages)
    quiet_until = time.monotonic() + 4
    device.until(lambda: time.monotonic() > quiet_until)
    device.do("publish commands/echo 0 hi")
    device.until(lambda: len(device.messages) == 2)
    retained, echo = ["commands/mode", "1", "1", "0", "eco"], ["commands/echo", "0", "0", "0", "hi"]
    expect((device.messages, device.errors, will.lines.empty()), ([retained, echo], [], True))
    device.process.kill()
    expect(will.line(), "gone")


def refused(scheme: str, broker: Broker, build: Path) -> None:
    """Readings outlast a refused login, and then a refused topic."""
    account = f'[account.{KEY}]\nsecret = "{SECRET}"\n'
    device = Device(build / "device", broker, scheme, speed=5)
    reconfigure(broker, account.replace(SECRET, SECRET[::-1]))
    for number in range(3):
        device.do(f"publish readings 1 r{number}")
    device.until(lambda: device.errors)
    expect((device.errors[0], device.pending), ("not-allowed", 3))
    expect(device.state, "stopped" if scheme == "tcp" else "connecting")

    reconfigure(broker, account + 'publish = ["will", "other"]\nsubscribe = ["#"]\n')
    device.do("reset 0")
    device.reach("connected")
    device.errors.clear()
    device.do("publish other 1 this one is not held up")
    device.until(lambda: device.errors.count("not-allowed") >= 3 and device.pending == 3)

    reconfigure(broker, account)
    device.flush()
    expect((payloads(broker, "readings"), device.dropped), (["r0", "r1", "r2"], 0))


def requests(scheme: str, broker: Broker, build: Path) -> None:
    """The device answers `motemq request` and itself, and a request that timed out is gone."""
    device = Device(build / "device", broker, scheme)
    expect(device.outcome("ask nobody 80000 hello"), "not-found")
    expect(device.outcome("ask commands/self 80000 echo"), "echo")
    command = broker.command("request", "commands/valve", "open", "--timeout", "80s")
    asker = spawn(command, broker.cleanup, broker.folder)
    device.until(lambda: asker.poll() is not None)
    expect((Reader(asker).line(), device.payloads()), ("open", ["echo", "open"]))

    device.flush()
    device.do("ask readings 300 late")
    device.flush()
    expect(device.outcome(), "timed-out")
    # The broker counts from when the request reached it.
    time.sleep(0.5)
    device.do("publish readings 1 kept")
    device.flush()
    expect((payloads(broker, "readings"), device.errors), (["kept"], []))


def transfer(scheme: str, broker: Broker, build: Path) -> None:
    """A value arrives through loss, a reset and a killed broker, and again when it is replaced."""
    device = Device(build / "device", broker, scheme, loss=30, seed=1, speed=5)
    expect(device.outcome("fetch"), "not-found")
    old, new = (random.Random(size).randbytes(size).hex() for size in (10_000, 2_000))
    broker.publish("firmware", old, "--retain")
    device.do("fetch")
    device.until(lambda: len(device.pieces) > 20)
    expect(device.outcome("reset 0"), "shutting-down")
    device.do("fetch")
    device.until(lambda: len(device.pieces) > 50)
    broker.restart()
    expect(device.outcome(), "ok")
    expect(b"".join(piece for _, piece in device.pieces), old.encode())

    # An unchanged value is not fetched again, also on a link that lasted through a reset.
    device.pieces.clear()
    if scheme == "udp":
        device.do("sleep 60")
        device.reach("asleep")
    device.do("reset 0")
    expect((device.outcome("fetch"), device.pieces), ("ok", []))

    broker.publish("firmware", old[::-1], "--retain")
    device.do("fetch")
    device.until(lambda: len(device.pieces) > 30)
    broker.publish("firmware", new, "--retain")
    expect(device.outcome(), "ok")
    start = max(index for index, (offset, _) in enumerate(device.pieces) if offset == 0)
    expect(b"".join(piece for _, piece in device.pieces[start:]), new.encode())


def serial(broker: Broker, build: Path) -> None:
    """On a line that flips bits and carries boot messages, everything arrives unchanged."""
    broker.serial_port = broker.folder / "port"
    device = Device(build / "device", broker, "udp", serial="port", loss=20, seed=1, speed=5)
    device.do("resume")
    broker.restart()
    readings = [f"r{number}" + "\u06c0" * 60 for number in range(40)]
    for number, reading in enumerate(readings):
        device.do(f"publish readings 1 {reading}")
        device.do(f"publish commands/echo 1 {reading}")
        device.until(lambda: device.pending < 4)
        if number % 10 == 5:
            device.do("reset 0")
    device.until(lambda: set(device.payloads()) >= set(readings))
    device.flush()
    expect((payloads(broker, "readings"), set(device.payloads())), (readings, set(readings)))
    expect(device.flipped > 5, True)


def example(broker: Broker, build: Path) -> None:
    """examples/posix/sleeper.c, built against the installed library."""
    readings = broker.read(f"sensors/{KEY}", "check")
    host, port = broker.address("udp")
    program: list[str | Path] = ["env", f"MOTEMQ_SECRET={SECRET}", build / "example/sleeper"]
    output = Reader(spawn([*program, host, str(port), KEY, "1"], broker.cleanup, broker.folder))
    expect(float(readings.line()) >= 0, True)
    broker.publish(f"commands/{KEY}", "open the vent")
    expect(output.line(), "command: open the vent")


def cortex_m(broker: Broker, build: Path) -> None:
    """The board resets before each reading, and loses none while the broker is killed."""
    broker.create_group("commands", "board")
    reader = broker.read("readings", "check")
    board = Board(build / "firmware", broker.folder, broker.cleanup)
    Datagrams(board.serial, broker).start()
    numbers = set()
    for command in "open", "close":
        broker.publish("commands", command)
        while (reading := reader.line().split())[1] != command[0]:
            numbers.add(int(reading[0]))
        numbers.add(int(reading[0]))
        if command == "open":
            broker.restart()
    expect(numbers, set(range(max(numbers) + 1)))
    board.stop()
    print(f"the firmware's peak stack: {board.usage().stack} bytes")


@dataclass
class Scenario:
    name: str
    has_account: bool
    check: Callable[[Broker, Path], None]

    def passes(self, binary: Path, build: Path) -> bool:
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
            broker = Broker(binary, Path(folder), cleanup, self.has_account)
            try:
                broker.create_group("readings", "check")
                broker.create_group("will", "check")
                self.check(broker, build)
            except Exception:
                print(f"FAILED {self.name}\n{traceback.format_exc()}{broker.log()}", flush=True)
                return False
        print(f"ok {self.name}, in {time.monotonic() - start:.1f} s", flush=True)
        return True


def scenarios(seeds: int) -> list[Scenario]:
    links = [("UDP", False, "udp"), ("encrypted UDP", True, "udp"), ("TCP", True, "tcp")]
    return [
        *(
            Scenario(f"lossy {name}, seed {seed}", has_account, partial(lossy, scheme, seed))
            for seed in range(1, seeds + 1)
            for name, has_account, scheme in links
        ),
        *(Scenario(f"awake on {it}", False, partial(awake, it)) for it in ("udp", "tcp")),
        *(Scenario(f"refused on {it}", True, partial(refused, it)) for it in ("udp", "tcp")),
        *(Scenario(f"requests on {it}", False, partial(requests, it)) for it in ("udp", "tcp")),
        *(Scenario(f"transfer on {it}", True, partial(transfer, it)) for it in ("udp", "tcp")),
        Scenario("serial line", False, serial),
        Scenario("encrypted serial line", True, serial),
        Scenario("offline, the oldest give way", True, partial(offline, False)),
        Scenario("offline, the newest give way", False, partial(offline, True)),
        Scenario("sleeper", True, sleeper),
        Scenario("example", True, example),
        Scenario("Cortex-M3", False, cortex_m),
    ]


def main(binary: Path, build: Path, seeds: int) -> bool:
    # They mostly wait. A fresh process gives its brokers an address of their own.
    with multiprocessing.get_context("spawn").Pool(6) as pool:
        work = [(scenario, binary, build) for scenario in scenarios(seeds)]
        return all(pool.starmap(Scenario.passes, work, chunksize=1))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    sys.exit(not main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), int(sys.argv[3])))
