"""The connections that a change of manifests opens and closes. It is a prediction: no packet is sent."""

import itertools
from collections.abc import Iterator
from ipaddress import IPv4Address
from typing import Any

from netlab.policy import evaluator, explain, layer7
from netlab.policy.evaluator import Connection, Party
from netlab.policy.model import Model
from netlab.policy.rules import Action, Direction, NamedPort, PortRange

_Pair = tuple[Model, Party, Party] | None
_LAST = {"TCP": 65535, "UDP": 65535, "SCTP": 65535, "ICMP": 255}
_ANYTHING = frozenset([""])


def _outside(models: list[Model]) -> dict[str, str]:
    """Ranges of addresses that no policy cuts, each with an address in it."""
    networks = {network for model in models for policy in model.policies for network in policy.networks}
    edges = sorted({0, 1 << 32, *(int(one[0]) for one in networks), *(int(one[-1]) + 1 for one in networks)})
    ranges = {(IPv4Address(first), IPv4Address(stop - 1)) for first, stop in itertools.pairwise(edges)}
    return {
        "outside" if len(ranges) == 1 else str(first) if first == last else f"{first}-{last}": str(first)
        for first, last in sorted(ranges)
    }


def _edges(pair: _Pair, protocol: str) -> Iterator[int]:
    """The ports at which the verdict may change."""
    if pair:
        model, source, destination = pair
        for policy in model.applying(source, destination):
            for rule in policy.rules:
                for port in (port for port in rule.ports or () if port.protocol == protocol):
                    if not isinstance(port, NamedPort):
                        yield from (port.first, port.last + 1)
                    elif number := destination.named_ports.get((port.name, protocol)):
                        yield from (number, number + 1)


def _allowed(pair: _Pair, protocol: str, port: int) -> frozenset[str]:
    """Nothing, anything, or the requests that HTTP and DNS rules allow."""
    if not pair:
        return frozenset()
    model, source, destination = pair
    policies = model.applying(source, destination) if model.lab.policy == "enforce" else []
    verdicts = [evaluator.judge(policies, Connection(source, destination, protocol, port), way) for way in Direction]
    if not all(one.allowed for one in verdicts):
        return frozenset()
    limited = [
        one
        for one in verdicts
        if one.isolated_by and one.allowed_by and all(rule.action is not Action.ALLOW for rule in one.allowed_by)
    ]
    return (
        frozenset(layer7.to_text(request) for one in limited for rule in one.allowed_by for request in rule.requests)
        or _ANYTHING
    )


def _changes(old: _Pair, new: _Pair) -> Iterator[tuple[str, PortRange, frozenset[str]]]:
    for protocol, last in _LAST.items():
        first = int(protocol != "ICMP")
        edges = sorted(
            {first, last + 1, *(edge for pair in (old, new) for edge in _edges(pair, protocol) if first < edge <= last)}
        )
        steps = [
            (_allowed(old, protocol, start), _allowed(new, protocol, start), start, stop - 1)
            for start, stop in itertools.pairwise(edges)
        ]
        for (before, after), alike in itertools.groupby(steps, key=lambda step: step[:2]):
            run = list(alike)
            ports = PortRange(protocol) if len(run) == len(steps) else PortRange(protocol, run[0][2], run[-1][3])
            for word, gained, other in (("opened", after, before), ("closed", before, after)):
                if other != _ANYTHING and gained - other:
                    but = frozenset([f"all but {', '.join(sorted(other))}"]) if other else frozenset()
                    yield word, ports, but if gained == _ANYTHING else gained - other


def between(old: Model, new: Model) -> list[dict[str, Any]]:
    outside = {name: Party(address) for name, address in _outside([old, new]).items()}
    sides = [
        {name: model.party(pod) for name, pod in model.kinds_of_pod(model.pods).items()} | outside
        for model in (old, new)
    ]
    found = []
    for source, destination in itertools.permutations(dict.fromkeys([*sides[1], *sides[0]]), 2):
        if source in outside and destination in outside:
            continue
        pairs = [
            (model, side[source], side[destination]) if {source, destination} <= side.keys() else None
            for model, side in zip((old, new), sides, strict=True)
        ]
        changes = list(_changes(*pairs))
        for word in ("opened", "closed"):
            texts = [
                explain.port_text(ports) + (f" ({', '.join(sorted(requests))})" if requests else "")
                for said, ports, requests in changes
                if said == word
            ]
            if texts:
                everything = texts == [f"all {protocol}" for protocol in _LAST]
                found.append(
                    {
                        "change": word,
                        "from": source,
                        "to": destination,
                        "ports": ["everything"] if everything else texts,
                    }
                )
    return found
