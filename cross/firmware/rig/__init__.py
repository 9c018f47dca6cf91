"""A board in QEMU, a broker, and the wire between them."""

import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import IO

# Generous, since only a failing run waits this long.
TIMEOUT_S = 90


def spawn(
    command: list[str | Path], cleanup: ExitStack, folder: Path, stderr: IO[str] | int | None = None
) -> subprocess.Popen[str]:
    """Starts a program on pipes, which `cleanup` will end."""
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        command, cwd=folder, stdin=pipe, stdout=pipe, stderr=stderr, text=True
    )
    cleanup.callback(process.wait)
    cleanup.callback(process.kill)
    return process
