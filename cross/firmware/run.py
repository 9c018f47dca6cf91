"""Runs each firmware in QEMU against a real broker, and prints what it takes of flash and RAM.

Usage: run.py BROKER_BINARY FIRMWARE_FOLDER [FROM_SOURCE_FOLDER]

The last has the size-* programs with `core` built from source.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rig.board import Board, Usage
from rig.broker import Broker, Reader
from rig.relay import Cable, Datagrams, Packets, Relay, Stream

READINGS = "board/readings"
VALVE = "board/valve"

# What the client may add to the bare board, and take of RAM beyond its buffers, in bytes.
FLASH = {"size-blocking": 8_750, "size-async": 10_650, "size-encrypted": 32_100}
FLASH_FROM_SOURCE = {"size-blocking": 8_000, "size-async": 9_900, "size-encrypted": 29_900}
CLIENT_RAM = 512


def expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


class Readings:
    """A sensor's readings, as a group gets them."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.numbers: list[int] = []

    def until_valve(self, is_open: bool, parities: set[int]) -> None:
        """Reads until new readings of each parity say that of the valve."""
        waiting = set(parities)
        while waiting:
            reading = json.loads(self.reader.line())
            expect(reading["celsius"] == 21.3, f"a wrong reading: {reading}")
            # A broker that was killed repeats the readings whose acks it had not written.
            is_new = reading["number"] not in self.numbers
            self.numbers.append(reading["number"])
            if is_new and reading["valve_open"] == is_open:
                waiting.discard(reading["number"] % 2)


def sensor(broker: Broker, start: Callable[[], Board], confirmed_step: int = 2) -> Board:
    """Typed readings and acked commands, before and after the broker is killed."""
    broker.create_group(VALVE, "board")
    readings = Readings(broker.read(READINGS, "check"))
    board = start()
    readings.until_valve(False, {0, 1})
    broker.publish(VALVE, "open")
    readings.until_valve(True, {0, 1})

    broker.restart()
    broker.publish(VALVE, "close")
    readings.until_valve(False, {0, 1})
    # The ack is queued before those readings, and QoS 1 keeps that order.
    confirmed = {number for number in readings.numbers if number % confirmed_step == 0}
    lost = set(range(0, max(confirmed), confirmed_step)) - confirmed
    expect(not lost, f"QoS 1 readings were lost: {sorted(lost)}")
    board.stop()

    broker.publish(VALVE, "marker")
    left = broker.read(VALVE, "board").line()
    expect(left == "marker", f"the command {left!r} was not acked")
    return board


def confirmed_sensor(broker: Broker, start: Callable[[], Board]) -> Board:
    return sensor(broker, start, confirmed_step=1)


def sleeper(broker: Broker, start: Callable[[], Board]) -> Board:
    """The same through a reset before each reading, with one link for each life of the broker."""
    board = confirmed_sensor(broker, start)
    expect(len(broker.links) == 2, f"it used {len(broker.links)} links")
    print(f"(the sleeper's datagrams in bytes, with the broker's negated: {broker.datagrams})")
    return board


def pump(broker: Broker, start: Callable[[], Board]) -> Board:
    """An update arrives in pieces, and JSON requests arrive as structs and are answered."""
    broker.publish("pump/firmware", "0123456789" * 400, "--retain")
    for topic, group in [("pump/update", "check"), ("pump/command", "pump")]:
        broker.create_group(topic, group)
    board = start()
    expect(broker.read("pump/update", "check").line() == "verified", "the update is damaged")
    for command, answer in [("40", "running"), ("0", "stopped"), ("256", "unknown command")]:
        got = broker.run("request", "pump/command", f'{{"speed":{command}}}', "--timeout", "30s")
        expect(got == f"{answer}\n", f"the answer to {command} is {got!r}")
    board.stop()
    return board


def echo(broker: Broker, start: Callable[[], Board]) -> Board:
    """More commands than fit a window come back, so each was acked."""
    reader = broker.read(READINGS, "check")
    broker.publish(VALVE, "retained", "--retain")
    board = start()
    expect(reader.line() == "r", "the retained command did not come back")
    for command in "abcdefghij":
        broker.publish(VALVE, command)
        expect(reader.line() == command, f"the command {command} did not come back")
    board.stop()
    return board


@dataclass
class Firmware:
    name: str
    relay: type[Relay]
    check: Callable[[Broker, Callable[[], Board]], Board]

    def run(self, binary: Path, folder: Path) -> Usage:
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
            broker = Broker(binary, Path(scratch), cleanup, self.relay is not Stream)

            def start() -> Board:
                board = Board(folder / self.name, Path(scratch), cleanup)
                self.relay(board.serial, broker).start()
                return board

            try:
                return self.check(broker, start).usage()
            except Exception:
                print(f"{self.name} failed; the broker said:\n{broker.log()}", file=sys.stderr)
                raise


FIRMWARES = [
    Firmware("stream", Stream, sensor),
    Firmware("datagram", Datagrams, sensor),
    Firmware("sleeper", Datagrams, sleeper),
    Firmware("embassy", Packets, confirmed_sensor),
    Firmware("pump", Cable, pump),
    Firmware("size-blocking", Stream, echo),
    Firmware("size-async", Stream, echo),
    Firmware("size-encrypted", Datagrams, echo),
    Firmware("size-minimq", Stream, echo),
]


def check_flash(flash: dict[str, int], limits: dict[str, int]) -> None:
    for name, limit in limits.items():
        expect(flash[name] <= limit, f"{name} takes {flash[name]} bytes of flash, over {limit}")


def check_from_source(folder: Path) -> None:
    bare = Board.flash_of(folder / "size-bare")
    print("with core built from source")
    flash = {}
    for name in [*FLASH_FROM_SOURCE, "size-minimq"]:
        total = Board.flash_of(folder / name)
        flash[name] = total - bare
        print(f"{name:14}{total:7}{flash[name]:12}")
    check_flash(flash, FLASH_FROM_SOURCE)


def main(binary: Path, folder: Path, source_folder: Path | None = None) -> None:
    bare = Board.flash_of(folder / "size-bare")
    print(f"{'bytes':14}{'flash':>7}{'less board':>12}{'client RAM':>12}{'peak stack':>12}")
    flash, ram = {}, {}
    for firmware in FIRMWARES:
        name, usage = firmware.name, firmware.run(binary, folder)
        flash[name], ram[name] = usage.flash - bare, usage.client
        print(f"{name:14}{usage.flash:7}{flash[name]:12}{usage.client or '':>12}{usage.stack:12}")

    if source_folder:
        check_from_source(source_folder)

    check_flash(flash, FLASH)
    stream = max(flash["size-blocking"], flash["size-async"])
    expect(stream < flash["size-minimq"], "the stream client is no smaller than minimq")
    most_ram = max(ram["stream"], ram["datagram"])
    expect(most_ram <= CLIENT_RAM, f"a client takes over {CLIENT_RAM} bytes of RAM")
    print(
        f"firmware ok: stream {stream} B of flash (minimq {flash['size-minimq']}), "
        f"encrypted UDP {flash['size-encrypted']} B, RAM {ram['stream']} and {ram['datagram']} B"
    )


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
