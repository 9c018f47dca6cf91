#!/usr/bin/env python3
"""Runs the commands in the README and the guides, and checks the output that they show.

Each page runs in an empty folder. In a `console` block, a line that starts with `$ ` is a command,
and the lines below it are all that it prints, on standard output and standard error together.

- `...` stands for any text within a line. On a line of its own, it stands for any lines.
- A command must exit with 0, or with 1 if it shows an error, which starts with `motemq: `.
- A last line of `^C` interrupts the command once it has printed the rest.
- A command that ends in `&` keeps running, until `kill %N; wait %N` or the end of the page.

Two things differ from a reader's terminal. `cargo run` runs what is already built. And the broker
listens on free loopback ports, which replace those of every `localhost` URL, so a broker that is
already running on this machine is left alone.

Every `rust` block in the manual must also be an excerpt of a program that is compiled.
"""

import argparse
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
COMPILED = ["examples/*.rs", "cross/firmware/src/**/*.rs"]


class Failure(Exception):
    """A page says something that is not so."""


@dataclass
class Step:
    command: str
    shown: list[str]


def blocks(page: Path, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def steps(page: Path) -> list[Step]:
    found: list[Step] = []
    for line in "".join(blocks(page, "console")).splitlines():
        if line.startswith("$ "):
            found.append(Step(line.removeprefix("$ "), []))
        elif found:
            found[-1].shown.append(line)
        else:
            raise Failure(f"output comes before any command: {line}")
    if not found:
        raise Failure("there is no command in a console block")
    if page == README:
        # Its very first command starts the broker, in a block that is made for copying.
        serve = blocks(page, "sh")[0].splitlines()[0].partition("#")[0]
        found.insert(0, Step(f"{serve.strip()} &", ["MoteMQ ...", "...", "  access ..."]))
    return found


def matches(shown: list[str], printed: str) -> bool:
    def pattern(line: str) -> str:
        return "(.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"

    return re.fullmatch("".join(map(pattern, shown)), printed) is not None


class Job:
    """One command, in a process group of its own."""

    def __init__(self, command: str, folder: Path, env: dict[str, str]) -> None:
        handle, path = tempfile.mkstemp(dir=folder.parent)
        self.output = Path(path)
        self.process = subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=handle,
            stderr=handle,
            start_new_session=True,
        )
        os.close(handle)

    def printed(self) -> str:
        return self.output.read_text(errors="replace")

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def send(self, number: signal.Signals) -> None:
        # Once it has been waited for, its id may belong to another process.
        if not self.has_ended():
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        self.process.wait()


class Terminal:
    """Stands in for a reader who types one page's commands."""

    def __init__(self, build: Path, timeout: float, cleanup: ExitStack) -> None:
        self.build, self.timeout, self.cleanup = build, timeout, cleanup
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "reader"
        self.folder.mkdir()
        self.background: dict[int, Job] = {}
        self.password = ""
        self.messages, self.http = free_addresses()
        self.env = {name: value for name, value in os.environ.items() if "MOTEMQ" not in name} | {
            "PATH": f"{build}{os.pathsep}{os.environ['PATH']}",
            "MOTEMQ_SERVER_LISTEN": f"tcp://{self.messages},udp://{self.messages}",
            "MOTEMQ_SERVER_HTTP": self.http,
            "MOTEMQ_SERVER_ANNOUNCE": "false",
        }

    def run(self, step: Step) -> None:
        if stop := re.fullmatch(r"kill( -9)? %(\d+); wait %\2", step.command):
            self.stop(int(stop[2]), signal.SIGKILL if stop[1] else signal.SIGTERM, step.shown)
        elif step.command.endswith(" &"):
            job = self.start_until(step.command.removesuffix(" &"), step.shown)
            self.background[max(self.background, default=0) + 1] = job
            if password := re.search(r"(\S+) is the admin password", job.printed()):
                self.password = password[1]
        elif step.shown[-1:] == ["^C"]:
            job = self.start_until(step.command, step.shown[:-1])
            job.send(signal.SIGINT)
            self.expect_exit(job, 0, -signal.SIGINT)
        else:
            job = self.start(step.command)
            self.expect_exit(job, int(any(line.startswith("motemq: ") for line in step.shown)))
            expect(matches(step.shown, job.printed()), "the output differs", job)
        for number, job in self.background.items():
            expect(not job.has_ended(), f"job %{number} has ended", job)

    def start(self, command: str) -> Job:
        # These commands ask a reader for the password that the broker printed.
        asks = re.match(r"motemq (status|queues|clients)\b", command)
        env = self.env | ({"MOTEMQ_ADMIN_PASSWORD": self.password} if asks else {})
        job = Job(self.localize(command), self.folder, env)
        self.cleanup.callback(job.kill)
        return job

    def start_until(self, command: str, shown: list[str]) -> Job:
        """Starts a command that keeps running, and waits for its output to start as shown."""
        job = self.start(command)

        def has_printed() -> bool:
            return matches([*shown, "..."], job.printed())

        self.wait(lambda: has_printed() or job.has_ended())
        expect(has_printed(), "the output differs", job)
        expect(not job.has_ended(), "it did not keep running", job)
        return job

    def stop(self, number: int, how: signal.Signals, shown: list[str]) -> None:
        job = self.background.pop(number, None)
        if job is None:
            raise Failure(f"there is no job %{number}")
        before = job.printed()
        job.send(how)
        self.expect_exit(job, -how if how == signal.SIGKILL else 0)
        expect(matches(shown, job.printed().removeprefix(before)), "the output differs", job)

    def expect_exit(self, job: Job, *codes: int) -> None:
        self.wait(job.has_ended)
        expect(job.has_ended(), f"it did not end within {self.timeout:g} s", job)
        expect(job.process.returncode in codes, f"its exit code is {job.process.returncode}", job)

    def wait(self, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + self.timeout
        while not is_done() and time.monotonic() < deadline:
            time.sleep(0.02)

    def localize(self, command: str) -> str:
        """Points a command at the programs that are built, and at this page's broker."""
        if re.search(r"mosquitto_[ps]ub|--example (?!embedded)", command) and "//" not in command:
            raise Failure("it needs a URL, or it would connect to the default port")
        build = shlex.quote(str(self.build))
        for written, used in [
            (r"cargo run --example (\w+)( --)?", rf"{build}/examples/\1"),
            (r"cargo run --release --|target/release/motemq", f"{build}/motemq"),
            (r"(http|ws)://localhost:8602\b", rf"\1://{self.http}"),
            (r"(tcp|udp|ws|mqtt)://([^\s/]+@)?localhost(?![:\w])", rf"\1://\g<2>{self.messages}"),
        ]:
            command = re.sub(written, used, command)
        if re.search(r"localhost|\bcargo ", command):
            raise Failure("the runner does not know this address or cargo command")
        return command


def expect(holds: bool, otherwise: str, job: Job) -> None:
    if not holds:
        raise Failure(f"{otherwise}. It printed:\n{job.printed()}")


def free_addresses() -> tuple[str, str]:
    """Two ports on a loopback address that no other test uses, so a restart gets them back.

    They lie below the ports that the system hands out, which any client's socket could take.
    """
    host = f"127.255.{os.getpid() // 250 % 250}.{os.getpid() % 250 + 1}"
    for port in range(24_000, 25_000, 2):
        with suppress(OSError), socket.create_server((host, port)):
            socket.create_server((host, port + 1)).close()
            return f"{host}:{port}", f"{host}:{port + 1}"
    raise Failure(f"{host} has no free port")


def check_commands(page: Path, build: Path, timeout: float) -> None:
    if not (build / "motemq").is_file():
        raise Failure(f"there is no motemq in {build}; tests/run builds it")
    with ExitStack() as cleanup:
        terminal = Terminal(build, timeout, cleanup)
        for step in steps(page):
            try:
                terminal.run(step)
            except Failure as failure:
                raise Failure(f"$ {step.command}\n{failure}") from None


def check_rust(page: Path) -> None:
    def unindented(code: str) -> str:
        return "".join(f"\n{line.strip()}" for line in code.splitlines()) + "\n"

    sources = [unindented(path.read_text()) for glob in COMPILED for path in ROOT.glob(glob)]
    for block in blocks(page, "rust"):
        if not any(unindented(block) in source for source in sources):
            raise Failure(f"this is in none of {', '.join(COMPILED)}:\n{block}")


def main() -> int:
    # A background job ignores Ctrl-C, and the commands that it starts would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("pages", nargs="*", type=Path, help="[default: the README and every guide]")
    add("--build", type=Path, default=ROOT / "target/debug", help="[default: target/debug]")
    add("--timeout", type=float, default=60, help="seconds for each command [default: 60]")
    args = parser.parse_args()
    guides = sorted(ROOT.glob("docs/guides/*.md"))
    if not guides:
        parser.error("docs/guides has no pages")
    # Exiting runs the clean-up, which the default action of these signals would skip.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))

    pages = [page.resolve() for page in args.pages] or [README, *guides]
    # The architecture page quotes the broker's own source.
    reference = [page for page in sorted(ROOT.glob("docs/*.md")) if page.stem != "architecture"]
    checks = [
        ("commands", page, partial(check_commands, page, args.build.resolve(), args.timeout))
        for page in pages
    ] + [
        ("Rust", page, partial(check_rust, page))
        for page in pages + ([] if args.pages else reference)
        if blocks(page, "rust")
    ]
    failed = 0
    for what, page, check in checks:
        name = f"the {what} in {os.path.relpath(page, ROOT)}"
        try:
            check()
            print(f"ok      {name}", flush=True)
        except Failure as failure:
            failed += 1
            print(f"FAILED  {name}\n{failure}", flush=True)
    print(f"{len(checks) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
