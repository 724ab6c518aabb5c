"""Answering "may A reach B?" from the policies alone. It is a prediction: no packet is sent."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from netlab.errors import NetlabError
from netlab.objects import core, kinds, services, targets
from netlab.objects.core import Obj
from netlab.policy import evaluator, explain, layer7
from netlab.policy.evaluator import Connection, Party, Verdict
from netlab.policy.model import Model
from netlab.policy.rules import Action, Direction

_ECHO = 8
Request = tuple[str, str, list[tuple[str, str]]]  # an HTTP method, path and headers


class Question(NamedTuple):
    source: str
    destination: str
    port: int | None
    protocol: str | None
    namespace: str = "default"
    request: Request | None = None


def _parties(model: Model, text: str, namespace: str) -> list[tuple[str, Party]]:
    found = targets.resolve_all(model.objects, text, namespace)
    if found[0].is_service:
        raise NetlabError(f"{found[0].name} opens no connections; name its pods")
    if found[0].dns_name:
        return [(found[0].dns_name, Party(found[0].address, dns_names=(found[0].dns_name,)))]
    if not found[0].obj:
        return [model.at(found[0].address)]
    return [(name, model.party(pod)) for name, pod in model.kinds_of_pod([one.obj for one in found if one.obj]).items()]


def _service(model: Model, asked: Question) -> Obj | None:
    target = targets.resolve(model.objects, asked.destination, asked.namespace)
    owners = (
        one
        for one in model.objects.find(kinds.SERVICE.name)
        if target.address in (services.cluster_ip(one), *services.external_addresses(one))
    )
    return None if target.netns else next(owners, None)


def _ends(model: Model, asked: Question) -> Iterator[tuple[str, Party, str, int]]:
    """Where the connection goes: a name, a party, a protocol and a port."""
    service = _service(model, asked)
    if not service:
        protocol = asked.protocol or ("TCP" if asked.port else "ICMP")
        if not asked.port and protocol != "ICMP":
            raise NetlabError(f"--port is required with {protocol}")
        yield from (
            (*one, protocol, _ECHO if protocol == "ICMP" else asked.port or 0)
            for one in _parties(model, asked.destination, asked.namespace)
        )
        return
    offers = model.offers(service)
    meant = [one for one in offers if asked.port in (None, one.port) and asked.protocol in (None, one.protocol)]
    if not meant:
        raise NetlabError(
            f"{core.title(service)} offers only {', '.join(f'{one.protocol} {one.port}' for one in offers)}"
        )
    offer = min(meant, key=lambda one: one.protocol != "TCP") if asked.port else meant[0]
    if not offer.backends():
        raise NetlabError(f"{core.title(service)} has no backend for {offer.protocol} {offer.port}")
    seen = set()
    for backend in offer.backends():
        name, party = model.at(backend.address)
        if (likeness := (frozenset(party.labels.items()) or name, backend.port)) not in seen:
            seen.add(likeness)
            yield name, party, offer.protocol, backend.port


def _side(connection: Connection, verdict: Verdict, request: Request | None) -> dict[str, Any]:
    allowed, text, rules = (
        verdict.allowed,
        explain.verdict(connection, verdict),
        verdict.denied_by or verdict.allowed_by,
    )
    if request and verdict.action is Action.HTTP:
        rules = tuple(
            rule
            for rule in rules
            if any(
                layer7.request_matches(one, request[0], layer7.normalised(request[1]), request[2])
                for one in rule.requests
            )
        )
        allowed = bool(rules)
        text = f"{rules[0]} allows {' '.join(request[:2])}" if rules else f"{' '.join(request[:2])} gets 403: {text}"
    isolated_by = [str(policy.source) for policy in verdict.isolated_by]
    return {
        "allowed": allowed,
        "explanation": text,
        "rules": [rule.to_json() for rule in rules],
        "isolated_by": isolated_by,
    }


def answer(model: Model, asked: Question) -> dict[str, Any]:
    found = []
    for source, origin in _parties(model, asked.source, asked.namespace):
        for destination, party, protocol, port in _ends(model, asked):
            other = model.replica_of(party) if party is origin else None
            connection = Connection(origin, other or party, protocol, port)
            sides = {
                str(way): _side(connection, evaluator.judge(model.policies, connection, way), asked.request)
                for way in reversed(Direction)
            }
            ends = {
                "from": source,
                "to": destination,
                "protocol": protocol,
                "port": None if protocol == "ICMP" else port,
            }
            found.append(ends | {"allowed": all(side["allowed"] for side in sides.values())} | sides)
    allowed = all(one["allowed"] for one in found)
    return {
        "verdict": "allowed" if allowed else "dropped",
        "predicted": True,
        "policy_mode": model.lab.policy,
        "connections": found,
    }
