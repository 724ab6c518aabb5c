"""What names, labels, selectors, ports and addresses may look like."""

import re
from ipaddress import ip_address, ip_network

from netlab.errors import FieldPath
from netlab.objects.core import Obj
from netlab.objects.findings import Findings

PROTOCOLS = ("TCP", "UDP", "SCTP")
_SUBDOMAIN = re.compile(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?")
_LABEL = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)


def check_name(path: FieldPath, name: str, findings: Findings, *, plain: bool = True) -> None:
    """Refuse what would break a target or a line of output. Only warn of what else Kubernetes refuses."""
    if not name:
        findings.error(path, "is required")
    elif len(name) > 253 or not name.isprintable() or " " in name or "/" in name:
        findings.error(path, f"{name[:60]!r} must be at most 253 printable characters, with no space or slash")
    elif plain and not _SUBDOMAIN.fullmatch(name):
        findings.tolerate(path, f"Kubernetes would refuse {name!r}: names are lower-case letters, digits, '-' and '.'")


def check_labels(path: FieldPath, labels: dict[str, str], findings: Findings) -> None:
    for key, value in labels.items():
        prefix, slash, name = key.rpartition("/")
        if not (key + value).isprintable():
            findings.error(path, f"the label {key!r}: {value!r} has characters that cannot be printed")
        elif not _LABEL.fullmatch(name) or (slash and not _SUBDOMAIN.fullmatch(prefix)):
            findings.tolerate((*path, key), "Kubernetes would refuse this label key")
        elif value and not _LABEL.fullmatch(value):
            findings.tolerate((*path, key), f"Kubernetes would refuse the label value {value[:70]!r}")


def check_selector(path: FieldPath, selector: Obj, findings: Findings) -> None:
    check_labels((*path, "matchLabels"), selector.get("matchLabels", {}), findings)
    for at, term in enumerate(selector.get("matchExpressions", ())):
        here = (*path, "matchExpressions", at)
        operator = term.get("operator", "")
        if not term.get("key"):
            findings.error((*here, "key"), "is required")
        findings.one_of((*here, "operator"), operator, "In", "NotIn", "Exists", "DoesNotExist")
        if operator in ("In", "NotIn") and not term.get("values"):
            findings.error((*here, "values"), f"is required with {operator}")
        if operator in ("Exists", "DoesNotExist") and term.get("values"):
            findings.error((*here, "values"), f"must be left out with {operator}")


def covers(pattern: str, host: str) -> bool:
    """Whether a route's hostname, which may be empty or start with `*.`, takes in another."""
    return pattern in ("", host) or (pattern.startswith("*.") and host.endswith(pattern[1:]))


def check_block(path: FieldPath, block: Obj, findings: Findings) -> None:
    texts: list[tuple[FieldPath, str]] = [(("cidr",), block.get("cidr", ""))]
    texts += [(("except", at), text) for at, text in enumerate(block.get("except", ()))]
    outer = None
    for place, text in texts:
        try:
            network = ip_network(text if "/" in text else "", strict=False)
        except ValueError:
            findings.error((*path, *place), f"{text!r} is not a CIDR such as 203.0.113.0/24")
            return
        if outer and (network.network_address not in outer or network.prefixlen <= outer.prefixlen):
            findings.error((*path, *place), f"{text} is not a smaller part of {outer}")
        outer = outer or network


def check_port(path: FieldPath, value: int | str | None, findings: Findings) -> None:
    if not isinstance(value, str):
        findings.within(path, value, 1, 65535)
    elif not any(letter.isalpha() for letter in value):
        findings.error(path, f"{value!r} is taken for a port's name; write a number without quotes")


def check_address(path: FieldPath, text: str, findings: Findings, *, reachable: bool = False) -> None:
    try:
        address = ip_address(text)
    except ValueError:
        return findings.error(path, f"{text!r} is not an IP address")
    if reachable and (address.is_loopback or address.is_multicast or address.is_unspecified or address.is_reserved):
        findings.error(path, f"{text} is a special address, which no client could use")
    return None
