"""Reads a NetworkPolicy that has been checked and given its defaults."""

from ipaddress import IPv4Network

from netlab.objects import core, selectors
from netlab.objects.core import Obj
from netlab.policy import identity
from netlab.policy.rules import Block, Direction, NamedPort, Peer, Pods, Policy, PortRange, Rule, Source

_PEER_FIELD = {Direction.INGRESS: "from", Direction.EGRESS: "to"}


def read(obj: Obj) -> Policy:
    spec, source = obj["spec"], Source(obj["kind"], *core.key(obj))
    here = selectors.equal_to({identity.NAMESPACE: source.namespace})
    isolates = [direction for direction in Direction if direction.name.title() in spec["policyTypes"]]
    rules = tuple(
        Rule(source, direction, position, _peers(rule.get(_PEER_FIELD[direction]), here), _ports(rule.get("ports")))
        for direction in isolates  # rules of a direction that policyTypes leaves out have no effect
        for position, rule in enumerate(spec.get(str(direction), ()), 1)
    )
    return Policy(source, here + selectors.from_spec(spec["podSelector"]), frozenset(isolates), rules)


def _peers(specs: list[Obj] | None, here: selectors.Selector) -> tuple[Peer, ...] | None:
    return tuple(peer for spec in specs if (peer := _peer(spec, here))) if specs else None


def _peer(spec: Obj, here: selectors.Selector) -> Peer | None:
    if block := spec.get("ipBlock"):
        if ":" in block["cidr"]:
            return None  # a lab has no IPv6
        network, *excepted = (IPv4Network(text, strict=False) for text in (block["cidr"], *block.get("except", ())))
        return Block(network, tuple(excepted))
    if "namespaceSelector" in spec:
        terms = selectors.from_spec(spec["namespaceSelector"])
        here = tuple(term._replace(key=identity.NAMESPACE_LABEL + term.key) for term in terms)
    return Pods(here + selectors.from_spec(spec.get("podSelector", {})))


def _ports(specs: list[Obj] | None) -> tuple[PortRange | NamedPort, ...] | None:
    return tuple(map(_port, specs)) if specs else None


def _port(spec: Obj) -> PortRange | NamedPort:
    port = spec.get("port")
    if port is None:
        return PortRange(spec["protocol"])
    if isinstance(port, str):
        return NamedPort(spec["protocol"], port)
    return PortRange(spec["protocol"], port, spec.get("endPort") or port)
