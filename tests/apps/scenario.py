"""Moves Home Assistant, Node-RED and Zigbee2MQTT from Mosquitto to MoteMQ while they run.

After each step a reading must go from Zigbee2MQTT to Home Assistant, both directly and through a
Node-RED flow, and a command must come back. Start this with tests/apps/run, which installs them.
"""

import argparse
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

HERE = Path(__file__).resolve().parent
# A loopback address that no other test uses. The three ports after MQTT's are for HTTP.
HOST, PORT = f"127.254.0.{os.getpid() % 250 + 1}", 25_100
PASSWORD = "correct horse"
TIMEOUT_S = 300
# Longer than the broker waits before it publishes a will from before a restart.
WILL_WAIT_S = 100
ACL = """\
user homeassistant
topic #
user zigbee2mqtt
topic zigbee2mqtt/#
topic homeassistant/#
user node-red
topic read zigbee2mqtt/#
pattern write %u/#
"""


class Program:
    """A running program, whose output is kept in a file."""

    def __init__(self, command: list[str | Path], folder: Path, env: dict[str, str]) -> None:
        handle, path = tempfile.mkstemp(dir=folder, suffix=".log")
        self.log = Path(path)
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | env,
            stdin=subprocess.PIPE,
            stdout=handle,
            stderr=handle,
        )
        os.close(handle)

    def printed(self) -> str:
        return self.log.read_text(errors="replace")

    def tell(self, line: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(f"{line}\n".encode())
        self.process.stdin.flush()

    def expect(self, text: str, after: int = 0, again: Callable[[], None] = lambda: None) -> None:
        """Waits for `text` beyond the offset `after`, and calls `again` each second meanwhile."""
        deadline = time.monotonic() + TIMEOUT_S
        while text not in self.printed()[after:]:
            if time.monotonic() > deadline or self.process.poll() is not None:
                sys.exit(f"no {text!r} from {self.process.args!r}:\n{self.printed()[-4000:]}")
            again()
            time.sleep(1)

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait(TIMEOUT_S)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Site:
    """The three programs, and the folder that they and the broker keep their files in."""

    def __init__(self, apps: Path, motemq: Path, cleanup: ExitStack) -> None:
        self.apps, self.motemq, self.cleanup = apps, motemq, cleanup
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.readings = itertools.count(1000)
        self.write_files()

    def write_files(self) -> None:
        users = ["homeassistant", "zigbee2mqtt", "node-red"]
        server = {"id": "b", "type": "mqtt-broker", "broker": HOST, "port": PORT}
        session = {"clientid": "node-red", "cleansession": False, "protocolVersion": "5"}
        session |= {"sessionExpiry": "3600", "autoUnsubscribe": False}
        node = {"z": "tab", "broker": "b", "qos": "1"}
        source = {"id": "in", "type": "mqtt in", "topic": "zigbee2mqtt/attic", "wires": [["out"]]}
        sink = {"id": "out", "type": "mqtt out", "topic": "node-red/copy", "retain": "false"}
        flows = [{"id": "tab", "type": "tab"}, server | session, node | source, node | sink]
        login = {"server": f"mqtt://{HOST}:{PORT}", "user": "zigbee2mqtt", "password": PASSWORD}
        node_red = {"uiHost": HOST, "uiPort": PORT + 2, "credentialSecret": False}
        node_red |= {"flowFile": "flows.json", "telemetry": {"enabled": False}}
        (self.folder / "zigbee2mqtt").mkdir()
        for name, text in {
            "mosquitto.conf": f"user root\nlistener {PORT} {HOST}\npersistence true\n"
            "password_file passwords\nacl_file acl\n",
            "acl": ACL,
            "configuration.yaml": "",
            "passwords": "".join(f"{user}:{PASSWORD}\n" for user in users),
            "flows.json": json.dumps(flows),
            "flows_cred.json": json.dumps({"b": {"user": "node-red", "password": PASSWORD}}),
            "settings.js": f"module.exports = {json.dumps(node_red)}",
            "zigbee2mqtt/configuration.yaml": json.dumps({"mqtt": login}),
        }.items():
            (self.folder / name).write_text(text)
        subprocess.run(["mosquitto_passwd", "-U", self.folder / "passwords"], check=True)

    def start(self, command: list[str | Path], ready: str, **env: str) -> Program:
        program = Program(command, self.folder, env)
        self.cleanup.callback(program.kill)
        program.expect(ready)
        return program

    def start_motemq(self) -> Program:
        flags = ["--config", "motemq.toml", "--http", f"{HOST}:{PORT + 1}"]
        return self.start(
            [self.motemq, "serve", *flags], "  access ", MOTEMQ_SERVER_ANNOUNCE="false"
        )

    def start_node_red(self) -> None:
        script = self.apps / "node/node_modules/node-red/red.js"
        self.node_red = self.start(
            ["node", script, "--userDir", self.folder], "Connected to broker"
        )

    def start_apps(self) -> None:
        self.start_node_red()
        self.zigbee = self.start(
            ["node", HERE / "zigbee2mqtt.js"],
            "started",
            NODE_PATH=str(self.apps / "node/node_modules"),
            ZIGBEE2MQTT_DATA=str(self.folder / "zigbee2mqtt"),
        )
        login = [HOST, str(PORT), "homeassistant", PASSWORD]
        python = self.apps / "python/bin/python"
        self.home = self.start([python, HERE / "home_assistant.py", self.folder, *login], "started")

    def check(self, step: str) -> None:
        """Sends a reading and a command. Both are repeated, since a program may be reconnecting."""
        reading = str(next(self.readings))
        for entity in ["attic", "copy"]:
            self.home.expect(f"sensor.{entity} {reading}", 0, lambda: self.zigbee.tell(reading))
        before, command = len(self.zigbee.printed()), "received zigbee2mqtt/plug/set ON"
        self.zigbee.expect(command, before, lambda: self.home.tell("switch.plug"))
        print(f"ok      {step}", flush=True)

    def retained(self, topic: str) -> str:
        login = ["-h", HOST, "-p", str(PORT), "-u", "homeassistant", "-P", PASSWORD]
        command = ["mosquitto_sub", *login, "-t", topic, "--retained-only", "-C", "1", "-W", "60"]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def miss_a_reading(self) -> str:
        """Stops Node-RED, and returns a reading that is then only in its session's backlog."""
        self.node_red.stop()
        missed, later = str(next(self.readings)), str(next(self.readings))
        for reading in [missed, later]:
            self.zigbee.tell(reading)
            self.home.expect(f"sensor.attic {reading}")
        return missed

    def expect_missed(self, reading: str) -> None:
        """Starts Node-RED once Home Assistant is back, and waits for its copy of the reading."""
        fresh = str(next(self.readings))
        self.home.expect(f"sensor.attic {fresh}", 0, lambda: self.zigbee.tell(fresh))
        self.start_node_red()
        self.home.expect(f"sensor.copy {reading}")


def play(site: Site) -> None:
    broker = site.start(["mosquitto", "-c", "mosquitto.conf"], " running")
    site.start_apps()
    site.check("on Mosquitto")

    missed = site.miss_a_reading()
    broker.stop()
    flags = ["--config", "motemq.toml", "--data-dir", "data"]
    command = [str(site.motemq), "import", "mosquitto", "mosquitto.conf", *flags]
    subprocess.run(command, cwd=site.folder, check=True)
    broker = site.start_motemq()
    site.expect_missed(missed)
    site.check("after the import, with the reading that Mosquitto had queued")

    missed = site.miss_a_reading()
    broker.kill()
    broker = site.start_motemq()
    site.expect_missed(missed)
    site.check("after a kill -9, with the reading that was queued")

    # The broker goes first, so that it still holds the others' wills.
    for program in [broker, site.zigbee, site.home, site.node_red]:
        program.kill()
    site.start_motemq()
    site.start_apps()
    site.check("after everything was killed and started again")
    time.sleep(WILL_WAIT_S)
    if "online" not in (state := site.retained("zigbee2mqtt/bridge/state")):
        sys.exit(f"an old will has marked Zigbee2MQTT as {state}")
    site.check(f"Zigbee2MQTT is still online {WILL_WAIT_S} s later")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apps", type=Path, required=True, help="where they are installed")
    parser.add_argument("--motemq", type=Path, default=HERE.parents[1] / "target/debug/motemq")
    args = parser.parse_args()
    # Exiting runs the clean-up, which the default action of this signal would skip.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with ExitStack() as cleanup:
        play(Site(args.apps.resolve(), args.motemq.resolve(), cleanup))


if __name__ == "__main__":
    main()
