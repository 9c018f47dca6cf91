"""QEMU's mps2-an385, with its serial line on a socket."""

import socket
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rig import TIMEOUT_S, spawn

# As in memory.x and src/board/mod.rs.
RAM, RAM_BYTES = 0x2000_0000, 32 * 1024
NOTE = 0x2100_0000
# What cortex-m-rt fills the stack with at reset.
PAINT = b"\xcc"


@dataclass
class Usage:
    """In bytes."""

    flash: int
    client: int
    stack: int


class Board:
    def __init__(self, elf: Path, folder: Path, cleanup: ExitStack) -> None:
        self.elf, self.folder = elf, folder
        listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(TIMEOUT_S)
        serial = f"tcp:127.0.0.1:{listener.getsockname()[1]},nodelay=on"
        options = "-M mps2-an385 -display none -nic none -monitor stdio"
        options += f" -semihosting-config enable=on,target=native -serial {serial}"
        self.qemu = spawn(["qemu-system-arm", *options.split(), "-kernel", elf], cleanup, folder)
        self.serial = cleanup.enter_context(listener.accept()[0])
        self.serial.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def stop(self) -> None:
        """Saves its memory, and switches it off."""
        saves = f'pmemsave {RAM} {RAM_BYTES} "ram"\npmemsave {NOTE} 4 "note"\n'
        self.qemu.communicate(f"stop\n{saves}quit\n", timeout=TIMEOUT_S)

    def usage(self) -> Usage:
        text, data, bss = sections(self.elf)
        # The statics come first, and the stack grows down from the end.
        stack = (self.folder / "ram").read_bytes()[data + bss + 4 :].lstrip(PAINT)
        client = int.from_bytes((self.folder / "note").read_bytes(), "little")
        return Usage(flash=text + data, client=client, stack=len(stack))

    @staticmethod
    def flash_of(elf: Path) -> int:
        return sum(sections(elf)[:2])


def sections(elf: Path) -> list[int]:
    """The sizes of its code and constants, its other statics, and those that start as zeros."""
    table = subprocess.run(["size", elf], capture_output=True, text=True, check=True).stdout
    return [int(size) for size in table.splitlines()[1].split()[:3]]
