"""What the benchmarks share."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from kit import build

HERE = Path(__file__).parent


class Comparison(NamedTuple):
    what: str
    unit: str
    ours: Callable[[], float]
    peer: str = ""
    theirs: Callable[[], float] | None = None
    repeats: int = 1  # times the number of rounds, for what is quick and noisy


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def pss(pids):
    """In MiB."""
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def app(nodes, pods, size=10):
    """Workloads of `size` pods, each with a Service, and a policy that lets in only the next workload."""
    names = [f"app-{number}" for number in range(pods // size)]
    objects = [build.topology(nodes=nodes)]
    for name, following in zip(names, [*names[1:], names[0]], strict=True):
        rule = {"from": [build.peer(following)], "ports": [{"port": 80}]}
        objects += [build.deployment(name, size), build.service(name), build.policy(name, name, ingress=[rule])]
    return objects
