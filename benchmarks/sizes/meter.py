"""The time, CPU time and peak memory of the Python processes that work on a case."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_SAMPLE_EVERY_S = 0.04


@dataclass
class Usage:
    seconds: float = 0.0
    cpu_s: float = 0.0
    peak_mb: float = 0.0


@contextmanager
def metered(*roots: int) -> Iterator[Usage]:
    """Samples these processes and their descendants, other than a JVM, until the block ends."""
    usage, done = Usage(), threading.Event()
    parents = list(map(psutil.Process, roots))

    def sample() -> dict[int, float]:
        cpu_s, resident = {}, 0
        for process in _families(parents):
            with suppress(psutil.NoSuchProcess), process.oneshot():
                # By its file: a JVM's fork has a thread's name until it runs its program.
                if Path(process.exe()).name != "java":
                    cpu_s[process.pid] = sum(process.cpu_times()[:2])
                    resident += process.memory_info().rss
        usage.peak_mb = max(usage.peak_mb, resident / 1e6)
        return cpu_s

    def watch() -> None:
        while not done.wait(_SAMPLE_EVERY_S):
            latest.update(sample())

    latest = sample()
    before, started = sum(latest.values()), time.monotonic()
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield usage
    finally:
        usage.seconds = time.monotonic() - started
        done.set()
        watcher.join()
    usage.cpu_s = sum((latest | sample()).values()) - before


def _families(parents: list[psutil.Process]) -> Iterator[psutil.Process]:
    for parent in parents:
        with suppress(psutil.NoSuchProcess):
            yield from [parent, *parent.children(recursive=True)]
