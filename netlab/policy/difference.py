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
_OWN_NODE = "its own node"


def _outside(models: list[Model]) -> dict[str, Party]:
    """Ranges of addresses that no policy cuts, the names that policies mention, and the nodes."""
    policies, pods = [policy for model in models for policy in model.policies], models[-1].lab.pod_network
    networks = {network for policy in policies for network in policy.networks if not network.subnet_of(pods)}
    edges = sorted({0, 1 << 32, *(int(one[0]) for one in networks), *(int(one[-1]) + 1 for one in networks)})
    ranges = [(IPv4Address(first), IPv4Address(stop - 1)) for first, stop in itertools.pairwise(edges)]
    found = {
        "outside" if len(ranges) == 1 else str(first) if first == last else f"{first}-{last}": Party(str(first))
        for first, last in ranges
    }
    for pattern in sorted(
        {text for policy in policies for rule in policy.rules for one in rule.names for text in one.values()}
    ):
        found[f"name {pattern}"] = Party("0.0.0.0", dns_names=(pattern.replace("**", "any.thing").replace("*", "any"),))
    return found | {_OWN_NODE: Party(""), "other nodes": Party("", "another node")}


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
    connection = Connection(source, destination, protocol, port)
    verdicts = [evaluator.judge(model.applying(source, destination), connection, way) for way in Direction]
    if not all(one.allowed for one in verdicts):
        return frozenset()
    limits = {
        one.direction: {layer7.to_text(request) for rule in one.allowed_by for request in rule.requests}
        for one in verdicts
        if one.isolated_by and all(rule.action is not Action.ALLOW for rule in one.allowed_by)
    }
    limits = {way: texts for way, texts in limits.items() if not texts & {"*", "anything"}}
    # A request must pass both sides. Which do cannot be told from two sets of patterns, so each side's are listed.
    return (
        frozenset(f"{way}: " * (len(limits) > 1) + text for way, texts in limits.items() for text in texts) or _ANYTHING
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


def _pair(model: Model, side: dict[str, Party], source: str, destination: str) -> _Pair:
    if not {source, destination} <= side.keys():
        return None
    other = model.replica_of(side[source]) if source == destination else side[destination]
    return (model, side[source], Party("", side[source].node) if destination == _OWN_NODE else other) if other else None


def between(old: Model, new: Model) -> list[dict[str, Any]]:
    outside, keys = _outside([old, new]), old.label_keys | new.label_keys
    sides = [
        {name: model.party(pod) for name, pod in model.kinds_of_pod(model.pods, keys).items()} | outside
        for model in (old, new)
    ]
    found = []
    for source, destination in itertools.product(dict.fromkeys([*sides[1], *sides[0]]), repeat=2):
        if source in outside and (destination in outside or source == _OWN_NODE or outside[source].dns_names):
            continue
        pairs = [_pair(model, side, source, destination) for model, side in zip((old, new), sides, strict=True)]
        if source == destination and not all(pairs):
            continue  # it has only been scaled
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
