"""The readings that are stored: real ones from files, and made-up ones from a seed."""

import json
import lzma
import random
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from harness import BenchError

# Times are in milliseconds.
SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
# The default of history.flush.
FLUSH = 5 * MINUTE
# How late a made-up reading may be. Times on an exact grid would cost next to nothing to store.
JITTER = 20
FIELD = "temperature"


class Reading(NamedTuple):
    """One message. Its values are text, so that their digits stay those of the source."""

    time: int
    topic: str
    values: dict[str, str]


def from_file(path: Path) -> list[Reading]:
    """The file has lines like `{"topic":"a/b","payload":{"time":MILLISECONDS,"humidity":42.3}}`."""
    try:
        with lzma.open(path, "rt") as lines:
            messages = (json.loads(line, parse_float=str, parse_int=str) for line in lines)
            return [
                Reading(int(each["payload"].pop("time")), each["topic"], each["payload"])
                for each in messages
            ]
    except (lzma.LZMAError, EOFError, KeyError, ValueError) as error:
        raise BenchError(f"{path} is not a file of readings: {error!r}") from error


def made_up(topics: Sequence[str], period: int, span: int, seed: int = 1) -> Iterator[Reading]:
    """A series for each topic, up to `end()`. Each wanders by up to 0.05, with two decimals."""
    chance = random.Random(seed).random
    hundredths = [1500 + int(1000 * chance()) for _ in topics]
    for tick in range(end() - span, end(), period):
        for index, topic in enumerate(topics):
            hundredths[index] += int(11 * chance()) - 5
            values = {FIELD: str(hundredths[index] / 100)}
            yield Reading(tick + int(JITTER * chance()), topic, values)


def sensors(count: int) -> list[str]:
    return [f"site/room{index // 10}/sensor{index % 10}" for index in range(count)]


def by_flush(readings: Iterable[Reading]) -> Iterator[list[Reading]]:
    """What a broker that got the readings as they were taken would write at a time."""
    return (list(batch) for _, batch in groupby(readings, lambda each: each.time // FLUSH))


def end() -> int:
    """The midnight before the benchmark began."""
    return _BEGAN - _BEGAN % DAY


_BEGAN = int(time.time() * SECOND)
