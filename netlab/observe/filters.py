"""Hubble's flow filters. Values of one flag are alternatives; different flags must all match."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from ipaddress import IPv4Address, IPv4Network
from urllib.parse import urlsplit

from netlab.errors import NetlabError, suggestion
from netlab.objects import core, pods, selectors
from netlab.observe.directory import Directory, Who
from netlab.observe.flow import TYPES, Flow, has_ports, protocol_name
from netlab.policy.identity import Reserved
from netlab.policy.rules import PROTOCOLS

Test = Callable[[Flow], bool]
_SideTest = Callable[[Who, int], bool]  # one end of a flow, and its port
_VERDICTS = ["FORWARDED", "DROPPED", "ERROR", "AUDIT", "REDIRECTED", "TRACED", "TRANSLATED"]


def _choice(flag: str, value: str, choices: list[str]) -> str:
    for choice in choices:
        if choice.lower() == value.lower():
            return choice
    raise NetlabError(f"--{flag} {value}: must be one of {', '.join(choices)}{suggestion(value, choices)}")


def _named(value: str, namespaces: list[str], name_of: Callable[[Who], str]) -> _SideTest:
    namespace, _, prefix = value.rpartition("/")
    within = [namespace] if namespace else namespaces or ["default"]
    return lambda who, _: bool(
        who.obj and core.namespace(who.obj) in within and (name := name_of(who)) and name.startswith(prefix)
    )


def _side_test(flag: str, value: str, namespaces: list[str], directory: Directory) -> _SideTest:
    match flag:
        case "pod":
            return _named(value, namespaces, lambda who: core.name(who.pod) if who.pod else "")
        case "service":
            return _named(value, namespaces, lambda who: core.name(who.obj) if who.obj and not who.pod else "")
        case "workload":
            name = value.rpartition("/")[2]
            return lambda who, _: bool(who.pod and pods.workload(who.pod)[1] == name)
        case "namespace":
            return lambda who, _: bool(who.obj and core.namespace(who.obj) == value)
        case "label":
            selector = selectors.from_text(value.replace("k8s:", ""))
            reserved = {one.value: {f"reserved:{one.label}": ""} for one in Reserved}
            return lambda who, _: selectors.matches(
                selector,
                core.labels(who.pod) | directory.labels(who.identity) if who.pod else reserved.get(who.identity, {}),
            )
        case "fqdn":
            hosts = {
                host.address
                for host in directory.lab.hosts.values()
                for name in host.dns_names
                if fnmatchcase(name, value)
            }
            return lambda who, _: who.address in hosts
        case "ip":
            network = IPv4Network(value, strict=False)
            return lambda who, _: IPv4Address(who.address) in network
        case "port":
            number = int(value)
            return lambda _, port: port == number
        case "identity":
            identity = {one.label: one.value for one in Reserved}.get(value) or int(value)
            return lambda who, _: who.identity == identity
    raise NetlabError(f"there is no filter {flag!r}")


def _at(side: str, test: _SideTest, flow: Flow) -> bool:
    packet = flow.packet
    ports = (packet.source_port, packet.destination_port) if has_ports(packet) else (-1, -1)
    if side != "to" and test(flow.source, ports[0]):
        return True
    return side != "from" and (test(flow.destination, ports[1]) or bool(flow.backend and test(flow.backend, ports[1])))


def _http(flow: Flow) -> core.Obj:
    found: core.Obj = (flow.layer7 or {}).get("http", {})
    return found


def _test(flag: str, value: str, namespaces: list[str], directory: Directory) -> Test:
    match flag:
        case "verdict":
            verdict = _choice(flag, value, _VERDICTS)
            return lambda flow: flow.verdict == verdict
        case "protocol":
            protocol = _choice(flag, value, [*PROTOCOLS, "ICMPv4", "http", "dns"]).removesuffix("v4")
            return lambda flow: protocol_name(flow.packet) == protocol or protocol in (flow.layer7 or ())
        case "http-method":
            return lambda flow: _http(flow).get("method") == value.upper()
        case "http-status":
            return lambda flow: fnmatchcase(str(_http(flow).get("code", "")), value.replace("+", "*"))
        case "http-path":
            from netlab.objects import patterns

            if problem := patterns.problem(value):
                raise NetlabError(f"--{flag} {value}: {problem}")
            return lambda flow: (
                bool(_http(flow)) and patterns.matches(f".*(?:{value}).*", urlsplit(_http(flow)["url"]).path)
            )
        case "type":
            kind = _choice(flag, value, [*dict.fromkeys(TYPES.values()), "l7"])
            # A denial is one flow here, where Hubble has a verdict and a drop.
            return lambda flow: (
                flow.type == kind or (kind == "policy-verdict" and flow.account.reason.startswith("POLICY_"))
            )
        case "drop-reason-desc":
            return lambda flow: flow.account.reason == value.upper()
        case "node-name":
            return lambda flow: fnmatchcase(flow.node, value)
        case "traffic-direction":
            direction = _choice(flag, value, ["INGRESS", "EGRESS"])
            return lambda flow: flow.direction == direction
    side, _, name = flag.rpartition("-")
    try:
        return partial(_at, side, _side_test(name, value, namespaces, directory))
    except ValueError:
        raise NetlabError(f"--{flag} {value}: that is no {name}") from None


def build(flags: Mapping[str, list[str]], directory: Directory) -> Test:
    """A flag whose name starts with `not-` keeps flows out."""
    namespaces = [value for flag in ("namespace", "from-namespace", "to-namespace") for value in flags.get(flag, ())]
    groups = [
        (flag.startswith("not-"), [_test(flag.removeprefix("not-"), value, namespaces, directory) for value in values])
        for flag, values in flags.items()
    ]
    return lambda flow: all(any(test(flow) for test in tests) != negated for negated, tests in groups)
