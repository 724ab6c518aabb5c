"""The fields of CiliumNetworkPolicy and CiliumClusterwideNetworkPolicy, and checks on them."""

import re
from collections.abc import Iterator
from typing import Any

from netlab.errors import FieldPath
from netlab.objects.core import Obj
from netlab.objects.findings import Findings
from netlab.objects.names import check_block, check_selector
from netlab.objects.schema import METADATA, Map
from netlab.objects.support import Unenforced

# Each list of rules: the word that its peer fields start with, and whether it denies.
LISTS = {"ingress": ("from", False), "ingressDeny": ("from", True), "egress": ("to", False), "egressDeny": ("to", True)}
ENTITIES = (
    "all",
    "world",
    "world-ipv4",
    "world-ipv6",
    "host",
    "remote-node",
    "cluster",
    "cluster-mesh",
    "ingress",
    "unmanaged",
    "kube-apiserver",
    "init",
    "health",
    "none",
)
ICMP_TYPES = {
    "EchoReply": 0,
    "DestinationUnreachable": 3,
    "Redirect": 5,
    "Echo": 8,
    "EchoRequest": 8,
    "RouterAdvertisement": 9,
    "RouterSelection": 10,
    "TimeExceeded": 11,
    "ParameterProblem": 12,
    "Timestamp": 13,
    "TimestampReply": 14,
}
_LEFT_OUT = {
    "authentication": "mutual authentication",
    "nodeSelector": "the host firewall",
    "kafka": "Kafka rules",
    **dict.fromkeys(("l7proto", "l7", "listener"), "custom Envoy rules"),
    "headerMatches": "headerMatches; use headers",
    **dict.fromkeys(("terminatingTLS", "originatingTLS", "serverNames"), "TLS rules"),
    **dict.fromkeys(("fromNodes", "toNodes"), "node selectors; use the entities host and remote-node"),
    **dict.fromkeys(("fromGroups", "toGroups"), "cloud providers' groups"),
    **dict.fromkeys(("cidrGroupRef", "cidrGroupSelector"), "CIDR groups"),
    **dict.fromkeys(("fromRequires", "toRequires"), "requirements, which Cilium has removed too"),
}
_NOT_FIELDS = ("matchLabels", "labels", "metadata")

_SELECTOR = {"matchLabels": Map(str), "matchExpressions": [{"key": str, "operator": str, "values": [str]}]}
_NAME = {"matchName": str, "matchPattern": str}
_PORTS = {"ports": [{"port": str, "endPort": int, "protocol": str}]}
_LAYER_7 = {"http": [{"method": str, "path": str, "host": str, "headers": [str]}], "dns": [_NAME]}
_SERVICE = {
    "k8sService": {"serviceName": str, "namespace": str},
    "k8sServiceSelector": {"selector": _SELECTOR, "namespace": str},
}


def _rule(word: str, deny: bool) -> Obj:
    peers: Obj = {
        "Endpoints": [_SELECTOR],
        "Entities": [str],
        "CIDR": [str],
        "CIDRSet": [{"cidr": str, "except": [str]}],
    }
    if word == "to":
        peers |= {"Services": [_SERVICE]} | ({} if deny else {"FQDNs": [_NAME]})
    ports = _PORTS if deny else _PORTS | {"rules": _LAYER_7}
    icmps = [{"fields": [{"type": (int, str), "family": str}]}]
    return {word + name: schema for name, schema in peers.items()} | {"toPorts": [ports], "icmps": icmps}


_SPEC = {
    "endpointSelector": _SELECTOR,
    "enableDefaultDeny": {"ingress": bool, "egress": bool},
    "description": str,
    "labels": object,
    "log": object,
    **{name: [_rule(*traits)] for name, traits in LISTS.items()},
}
SCHEMA = {"apiVersion": str, "kind": str, "metadata": METADATA, "description": str, "spec": _SPEC, "specs": [_SPEC]}


def specs(obj: Obj) -> Iterator[tuple[FieldPath, Obj]]:
    if "spec" in obj:
        yield ("spec",), obj["spec"]
    yield from ((("specs", at), spec) for at, spec in enumerate(obj.get("specs", ())))


def refuse_what_is_left_out(value: Any, path: FieldPath = ()) -> None:
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for name, inner in items:
        if name in _LEFT_OUT and inner is not None:
            raise Unenforced((*path, name), f"netlab does not enforce {_LEFT_OUT[name]}")
        if name not in _NOT_FIELDS:
            refuse_what_is_left_out(inner, (*path, name))


def bare(key: str) -> str:
    """A label's key without its source."""
    return key.removeprefix("k8s:").removeprefix("any:")


def check(obj: Obj, findings: Findings) -> None:
    if not list(specs(obj)):
        findings.error(("spec",), "is required, or specs")
    for path, spec in specs(obj):
        if "endpointSelector" not in spec:
            findings.error((*path, "endpointSelector"), "is required; write {} to select every pod")
        _selector((*path, "endpointSelector"), spec.get("endpointSelector", {}), findings, peer=False)
        if not any(spec.get(name) for name in LISTS):
            findings.error(path, f"needs a rule under {', '.join(LISTS)}; to deny everything, write `- {{}}`")
        for name, (word, _) in LISTS.items():
            for at, rule in enumerate(spec.get(name, ())):
                _check_rule((*path, name, at), rule, word, findings)


def _selector(path: FieldPath, selector: Obj, findings: Findings, *, peer: bool) -> None:
    labels, terms = selector.get("matchLabels", {}), selector.get("matchExpressions", ())
    for key in (*labels, *(term.get("key", "") for term in terms)):
        entity = peer and key in labels and len(labels) == 1 and not terms and key.removeprefix("reserved:") in ENTITIES
        if ":" in bare(key) and not entity:
            findings.error(path, f"netlab does not enforce selectors on {key!r}")
    check_selector(
        path, selector | {"matchLabels": {key.rpartition(":")[2]: value for key, value in labels.items()}}, findings
    )


def _check_rule(path: FieldPath, rule: Obj, word: str, findings: Findings) -> None:
    kinds = [name for name in rule if name not in ("toPorts", "icmps")]
    if len(kinds) > 1:
        findings.error((*path, kinds[1]), f"combining {kinds[0]} and {kinds[1]} is not supported yet; make two rules")
    if rule.get("toPorts") and rule.get("icmps"):
        findings.error((*path, "icmps"), "cannot share a rule with toPorts")
    for at, selector in enumerate(rule.get(f"{word}Endpoints", ())):
        _selector((*path, f"{word}Endpoints", at), selector, findings, peer=True)
    for at, entity in enumerate(rule.get(f"{word}Entities", ())):
        findings.one_of((*path, f"{word}Entities", at), entity, *ENTITIES)
    for at, cidr in enumerate(rule.get(f"{word}CIDR", ())):
        check_block((*path, f"{word}CIDR", at), {"cidr": cidr if "/" in cidr else f"{cidr}/32"}, findings)
    for at, block in enumerate(rule.get(f"{word}CIDRSet", ())):
        check_block((*path, f"{word}CIDRSet", at), block, findings)
    for at, service in enumerate(rule.get("toServices", ())):
        if len(service) != 1:
            findings.error((*path, "toServices", at), "needs k8sService or k8sServiceSelector")
        check_selector((*path, "toServices", at), service.get("k8sServiceSelector", {}).get("selector", {}), findings)
    for at, name in enumerate(rule.get("toFQDNs", ())):
        _name((*path, "toFQDNs", at), name, findings)
    for number, group in enumerate(rule.get("icmps", ())):
        for at, field in enumerate(group.get("fields", ())):
            here = (*path, "icmps", number, "fields", at)
            findings.one_of((*here, "family"), field.get("family"), "IPv4", "IPv6")
            if field.get("family") != "IPv6" and field.get("type") not in (
                *ICMP_TYPES,
                *range(256),
                *map(str, range(256)),
            ):
                findings.error((*here, "type"), f"must be from 0 to 255, or one of {', '.join(ICMP_TYPES)}")
    for at, group in enumerate(rule.get("toPorts", ())):
        _ports((*path, "toPorts", at), group, word, findings)


def _name(path: FieldPath, name: Obj, findings: Findings) -> None:
    shape = r"[-\w.*]{1,255}" if "matchPattern" in name else r"[-\w.]{1,255}"
    if len(name) != 1 or not re.fullmatch(shape, "".join(name.values()), flags=re.ASCII):
        findings.error(path, "needs one of matchName, a DNS name, and matchPattern, a name with * in it")


def _ports(path: FieldPath, group: Obj, word: str, findings: Findings) -> None:
    ports, layer_7 = group.get("ports", []), group.get("rules", {})
    if len(ports) > 40:
        findings.error((*path, "ports"), "has more than 40")
    for at, port in enumerate(ports):
        here, text = (*path, "ports", at), port.get("port", "0")
        findings.one_of((*here, "protocol"), port.get("protocol", "ANY").upper(), "TCP", "UDP", "SCTP", "ANY")
        if not re.fullmatch(r"\d{1,5}|[-a-zA-Z0-9]*[a-zA-Z][-a-zA-Z0-9]*", text, re.ASCII) or (
            text.isdigit() and int(text) > 65535
        ):
            findings.error((*here, "port"), f"{text!r} is neither a port's number nor its name")
        elif port.get("endPort"):
            findings.within((*here, "endPort"), port["endPort"], int(text) if text.isdigit() else 65536, 65535)
        if layer_7.get("http") and port.get("protocol", "ANY").upper() != "TCP":
            findings.error((*here, "protocol"), "must be TCP, with HTTP rules")
    if any(layer_7.values()) and (not ports or any(port.get("port", "0") == "0" for port in ports)):
        findings.error((*path, "rules"), "needs a port")
    if layer_7.get("dns") and (word == "from" or layer_7.get("http")):
        findings.error((*path, "rules", "dns"), "is for egress only, and cannot go with http")
    for at, name in enumerate(layer_7.get("dns", ())):
        _name((*path, "rules", "dns", at), name, findings)
    for at, request in enumerate(layer_7.get("http", ())):
        from netlab.objects import patterns

        for field in request.keys() - {"headers"}:
            if problem := patterns.problem(request[field]):
                findings.error((*path, "rules", "http", at, field), problem)
