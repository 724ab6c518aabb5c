"""Times netlab beside its peers: whole commands, interleaved, in one run. Needs root and Debian's mininet.

sudo /opt/netlab/bin/python benchmarks/run.py [--rounds N] [NAME...]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests"))

from kit import build, conformance  # noqa: E402
from kit.driver import Driver, manifest  # noqa: E402

Measure = Callable[[], float]
Comparison = tuple[str, str, Measure, str, Measure | None]  # what, its unit, netlab's figure, the peer and its figure


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def mininet(switches: int, hosts: int, *more: str) -> str:
    command = ["unshare", "-n", "-m", "/usr/bin/python3", HERE / "mininet_peer.py", str(switches), str(hosts), *more]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def app(nodes: int, pods: int) -> list[dict]:
    """Workloads of ten pods, each with a Service, and a policy that lets in only the next workload."""
    names = [f"app-{number}" for number in range(pods // 10)]
    objects = [build.topology(nodes=nodes)]
    for name, following in zip(names, [*names[1:], names[0]], strict=True):
        rule = {"from": [build.peer(following)], "ports": [{"port": 80}]}
        objects += [build.deployment(name, 10), build.service(name), build.policy(name, name, ingress=[rule])]
    return objects


def up_and_down(nodes: int, pods: int) -> float:
    lab, text = Driver(), manifest(*app(nodes, pods))
    return timed(lambda: (lab.run("up", "-", stdin=text), lab.run("down")))


@contextmanager
def lifecycle() -> Iterator[list[Comparison]]:
    yield [
        (
            "up and down: 5 nodes, 200 pods",
            "s",
            lambda: up_and_down(5, 200),
            "Mininet: 5 switches, 200 hosts",
            lambda: timed(lambda: mininet(5, 200)),
        ),
        ("up and down: 3 nodes, 10 pods", "s", lambda: up_and_down(3, 10), "", None),
    ]


def up_per_pod(nodes: int, pods: int) -> float:
    with Driver() as lab:
        return timed(lambda: lab.up(*app(nodes, pods))) * 1000 / pods


@contextmanager
def scale() -> Iterator[list[Comparison]]:
    yield [
        (
            "up, per pod: 50 nodes, 2,000 pods",
            "ms",
            lambda: up_per_pod(50, 2000),
            "5 nodes, 200 pods",
            lambda: up_per_pod(5, 200),
        )
    ]


@contextmanager
def matrix() -> Iterator[list[Comparison]]:
    pairs = 50 * 49
    with Driver().up(*app(5, 50)) as lab:
        assert len(json.loads(lab.run("matrix", "-o", "json").stdout)) == pairs
        yield [
            (
                "`matrix`, per pair: 50 pods",
                "ms",
                lambda: timed(lambda: lab.run("matrix", "-o", "json")) * 1000 / pairs,
                "Mininet's `pingAll`: 50 hosts",
                lambda: float(mininet(5, 50, "ping")) * 1000 / pairs,
            )
        ]


@contextmanager
def suite() -> Iterator[list[Comparison]]:
    def run() -> None:
        ports = ",".join(f"{port}/{protocol}" for protocol, port in conformance.PORTS)
        with Driver().up() as lab:
            for objects in conformance.cases():
                lab.apply(*objects)
                assert all(row["verdict"] == row["predicted"] for row in lab.json("matrix", "--port", ports))

    yield [
        (
            f"{conformance.CASES} policy cases, each an `apply` and a `matrix` of 288 probes",
            "s",
            lambda: timed(run),
            "",
            None,
        )
    ]


BENCHMARKS = {one.__name__: one for one in (lifecycle, scale, matrix, suite)}


def figure(values: list[float], unit: str) -> str:
    return f"{statistics.median(values):.3g} {unit} ({min(values):.3g} to {max(values):.3g})" if values else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["NETLAB_STATE_DIR"] = "/run/netlab-benchmarks"
    print("| measure | netlab | beside | its figure | ratio |\n|---|---|---|---|---|")
    for name in options.names or BENCHMARKS:
        with BENCHMARKS[name]() as comparisons:
            for what, unit, ours, peer, theirs in comparisons:
                rounds = [[measure() for measure in (ours, theirs) if measure] for _ in range(options.rounds)]
                own, other = [one[0] for one in rounds], [value for one in rounds for value in one[1:]]
                ratio = f"{statistics.median(own) / statistics.median(other):.3f}" if other else ""
                print(f"| {what} | {figure(own, unit)} | {peer} | {figure(other, unit)} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
