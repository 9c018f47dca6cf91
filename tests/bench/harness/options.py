"""The command line of every script."""

import argparse
import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import BenchError

ROOT = Path(__file__).resolve().parents[3]


@dataclass(frozen=True)
class Options:
    binary: Path
    rounds: int
    seconds: float
    rows: list[str]
    brokers: list[str]
    scale: float
    durability: str
    data_dir: Path

    @property
    def duration(self) -> str:
        return f"--duration={round(1000 * self.seconds)}ms"

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))


def parse(about: str, rows: Sequence[str], brokers: Sequence[str], rounds: int) -> Options:
    parser = argparse.ArgumentParser(description=about)
    add = parser.add_argument
    add("--binary", type=Path, help="a ready motemq [default: build the release binary]")
    add("--rounds", type=int, default=rounds, help="[default: %(default)s]")
    add("--seconds", type=float, default=1.0, help="of each timed run [default: %(default)s]")
    add("--rows", nargs="+", choices=rows, default=rows, metavar="ROW", help="of: %(choices)s")
    add("--brokers", nargs="+", choices=brokers, default=brokers, help="[default: all]")
    add("--scale", type=float, default=1.0, help="multiplies backlogs and idle connections")
    add("--durability", choices=["sync", "interval", "snapshot"], default="sync")
    add(
        "--data-dir",
        type=Path,
        default=ROOT / "target",
        help="where the brokers keep data meanwhile, on a real disk [default: target]",
    )
    args = parser.parse_args()
    if not (args.rounds > 0 and args.seconds > 0 and args.scale > 0):
        parser.error("--rounds, --seconds and --scale must be above 0")
    if args.binary and not args.binary.is_file():
        parser.error(f"there is no file {args.binary}")
    args.data_dir.mkdir(parents=True, exist_ok=True)
    args.data_dir = args.data_dir.resolve()
    args.binary = (args.binary or build("--bin", "motemq")).resolve()
    return Options(**vars(args))


def build(*what: str) -> Path:
    command = ["cargo", "build", "--release", *what, "--message-format=json-render-diagnostics"]
    built = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if built.returncode != 0:
        raise BenchError("the build failed")
    messages = map(json.loads, built.stdout.splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))
