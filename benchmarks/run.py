"""Times netlab beside its peers, interleaved, in one run, and prints the table of docs/performance.md.

sudo /opt/netlab/bin/python benchmarks/run.py [--rounds N] [NAME...]
It needs `scripts/setup --dev`, a C compiler, and Debian's mininet, bridge-utils and net-tools.
"""

import argparse
import os
import statistics
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import commands
import packets

_ALL = [commands.lifecycle, commands.start, commands.memory, packets.path, packets.services, packets.kube_proxy]
_ALL += [packets.policies, commands.scale, commands.changes, commands.latency, commands.matrix, commands.suite]
BENCHMARKS = {one.__name__: one for one in _ALL}


def figure(values, unit):
    low, median, high = (f"{float(f'{one(values):.3g}'):g}" for one in (min, statistics.median, max))
    return f"{median} {unit} ({low} to {high})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["NETLAB_STATE_DIR"] = "/run/netlab-benchmarks"
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    print("| measure | netlab | beside | its figure | ratio |\n|---|---|---|---|---|")
    for name in options.names or BENCHMARKS:
        for what, unit, ours, peer, theirs, repeats in BENCHMARKS[name]():
            rounds = [[measure() for measure in (ours, theirs) if measure] for _ in range(options.rounds * repeats)]
            own, *other = zip(*rounds, strict=True)
            cells = (
                [figure(other[0], unit), f"{statistics.median(own) / statistics.median(other[0]):.2f}"]
                if other
                else ["", ""]
            )
            print(f"| {' | '.join([what, figure(own, unit), peer, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
