"""VictoriaMetrics and InfluxDB, as Debian has them. Both take InfluxDB's line protocol."""

import json
import os
import shutil
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import urlencode

from harness import BenchError
from harness.brokers import HOST, first_line
from harness.options import ROOT, Options

from .readings import Reading
from .store import Chart, Store, files_under, wait_until

# Neither says when its merges are over, so they are taken to be once the files rest for this long.
REST_SECONDS = 3


class Peer(Store):
    """A chart asks it for the mean alone, where MoteMQ gives the minimum and the maximum too."""

    def check_health(self) -> None:
        self.request("GET", "/ping")

    def send(self, readings: Sequence[Reading]) -> None:
        self.request("POST", "/write?db=bench&precision=ms", "".join(map(line, readings)).encode())

    def await_rest(self) -> None:
        def rests() -> bool:
            before = set(self.files())
            time.sleep(REST_SECONDS)
            return before == set(self.files())

        wait_until(rests, "the merges to end")


class VictoriaMetrics(Peer):
    """It reports no usage."""

    name = "VictoriaMetrics"

    @classmethod
    def version(cls, options: Options) -> str:
        # Debian's build does not know its version.
        said = first_line([locate("victoria-metrics", "victoria-metrics"), "-version"])
        return said or "(Debian's)"

    def configure(self) -> list[str]:
        return [
            locate("victoria-metrics", "victoria-metrics"),
            f"-httpListenAddr={HOST}:{self.other_port}",
            *("-storageDataPath=data", "-retentionPeriod=100y"),
        ]

    def settle(self) -> None:
        self.request("GET", "/internal/force_flush")
        self.await_rest()
        self.request("GET", "/internal/force_merge")
        self.await_rest()

    def files(self) -> Iterable[Path]:
        return files_under(self.folder / "data/data", self.folder / "data/indexdb")

    def chart_path(self, chart: Chart) -> str:
        query = f'avg_over_time(reading_{chart.field}{{topic="{chart.topic}"}}[{chart.step}ms])'
        times = {"start": chart.start / 1000, "end": chart.end / 1000, "step": chart.step / 1000}
        # Otherwise a repeated query would be answered from a cache of answers.
        return "/api/v1/query_range?" + urlencode({"query": query, "nocache": 1, **times})

    def count_steps(self, answer: bytes) -> int:
        return sum(len(series["values"]) for series in json.loads(answer)["data"]["result"])


class InfluxDB(Peer):
    """Its logs of requests and its statistics of itself are off, since they would be counted."""

    name = "InfluxDB"

    @classmethod
    def version(cls, options: Options) -> str:
        return first_line([locate("influxd", "influxdb"), "version"]).split()[1].removeprefix("v")

    def configure(self) -> list[str]:
        settings = [
            "reporting-enabled = false",
            f'bind-address = "{HOST}:{self.port}"',
            *("[meta]", 'dir = "meta"'),
            *("[monitor]", "store-enabled = false"),
            *("[http]", f'bind-address = "{HOST}:{self.other_port}"', "log-enabled = false"),
            *("[data]", 'dir = "data"', 'wal-dir = "wal"', "query-log-enabled = false"),
            *self.settings,
        ]
        (self.folder / "influxdb.conf").write_text("\n".join(settings) + "\n")
        return [locate("influxd", "influxdb"), "-config", "influxdb.conf"]

    def check_health(self) -> None:
        self.request("POST", "/query?" + urlencode({"q": "CREATE DATABASE bench"}))

    def settle(self) -> None:
        """It compacts only the shards that have gone cold, which by default takes hours."""
        self.stop()
        colds = ("cache-snapshot-write-cold-duration", "compact-full-write-cold-duration")
        self.restart(*(f'{key} = "1s"' for key in colds))
        shards = list((self.folder / "data/bench/autogen").iterdir())
        wait_until(lambda: all(any(each.glob("*.tsm")) for each in shards), "each shard's file")
        self.await_rest()

    def files(self) -> Iterable[Path]:
        """Leaves out the write-ahead log and the list of series, which is mostly empty space."""
        return (self.folder / "data").rglob("*.tsm")

    def chart_path(self, chart: Chart) -> str:
        query = (
            f"SELECT mean(\"{chart.field}\") FROM reading WHERE topic = '{chart.topic}'"
            f" AND time >= {chart.start}ms AND time <= {chart.end}ms"
            f" GROUP BY time({chart.step}ms) fill(none)"
        )
        return "/query?" + urlencode({"db": "bench", "epoch": "ms", "q": query})

    def count_steps(self, answer: bytes) -> int:
        found = json.loads(answer)["results"][0].get("series", [])
        return sum(len(series["values"]) for series in found)


def line(reading: Reading) -> str:
    values = ",".join([f"{field}={value}" for field, value in reading.values.items()])
    return f"reading,topic={reading.topic} {values} {reading.time}\n"


def locate(program: str, package: str) -> str:
    folders = [*os.get_exec_path(), str(ROOT / "target/servers/usr/bin")]
    found = shutil.which(program, path=os.pathsep.join(folders))
    if found is None:
        unpack = f"bash -c '. tests/packages.sh && need_unpacked {program}:{package}'"
        raise BenchError(f"{program} is missing; to get it, run: {unpack}")
    return found
