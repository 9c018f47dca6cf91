"""A file system on a device of its own, so that every write to that device is one program's."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import BenchError

IMAGE_BYTES = 2 << 30
SECTOR_BYTES = 512


class Card:
    """An ext4 image on a loop device, mounted with `noatime` as Raspberry Pi OS mounts its card.

    A process's own count lacks the file system's journal, and some of its metadata.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    @contextmanager
    def mounted(cls, parent: Path) -> Iterator["Card"]:
        """Needs root."""
        with tempfile.TemporaryDirectory(prefix="card-", dir=parent) as temporary:
            image, folder = Path(temporary, "image"), Path(temporary, "mounted")
            folder.mkdir()
            with image.open("wb") as file:
                file.truncate(IMAGE_BYTES)
            # Otherwise the kernel would write the empty tables during the measurement.
            run("mkfs.ext4", "-q", "-b4096", "-Elazy_itable_init=0,lazy_journal_init=0", image)
            run("mount", "-o", "loop,noatime", image, folder)
            try:
                yield cls(folder)
            finally:
                run("umount", folder)

    def written_bytes(self) -> int:
        """It first has the kernel write what that still holds back."""
        run("sync", "--file-system", self.folder)
        device = self.folder.stat().st_dev
        counts = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text()
        return SECTOR_BYTES * int(counts.split()[6])


def run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise BenchError(f"{command[0]} failed: {done.stderr.strip()}")
