"""Checks on the meaning of Kubernetes objects whose fields have the right types and their defaults."""

from ipaddress import IPv4Address, ip_address, ip_network

from netlab.errors import FieldPath
from netlab.objects import (
    admission_spec,
    cilium_spec,
    core,
    definitions,
    expectations,
    faults,
    gateway_spec,
    kinds,
    pods,
    quantity,
    selectors,
    topology_spec,
)
from netlab.objects.core import Obj
from netlab.objects.findings import Findings
from netlab.objects.names import check_block, check_labels, check_name, check_selector

MAX_PODS = 10_000
_PROTOCOLS = ("TCP", "UDP", "SCTP")


def check(obj: Obj, findings: Findings) -> None:
    kind = kinds.of(obj)
    check_name(("metadata", "name"), core.name(obj), findings, plain=kind.api_version != kinds.RBAC_API)
    if kind.namespaced:
        check_name(("metadata", "namespace"), core.namespace(obj), findings)
    check_labels(("metadata", "labels"), core.labels(obj), findings)
    spec = obj.get("spec", {})
    if kind is kinds.POD:
        _pod(("spec",), spec, findings)
    elif kind in kinds.WORKLOADS:
        _workload(kind, spec, findings)
    elif kind is kinds.SERVICE:
        _service(spec, findings)
    elif kind is kinds.ENDPOINT_SLICE:
        _slice(obj, findings)
    elif kind is kinds.ENDPOINTS:
        _endpoints(obj, findings)
    elif kind in (kinds.GATEWAY, kinds.HTTP_ROUTE, kinds.INGRESS):
        gateway_spec.check(obj, findings)
    elif kind is kinds.NETWORK_POLICY:
        _policy(spec, findings)
    elif kind in kinds.POLICIES:
        cilium_spec.check(obj, findings)
    elif kind is kinds.TOPOLOGY:
        topology_spec.check(spec, findings)
    elif kind is kinds.FAULT:
        faults.check(spec, findings)
    elif kind is kinds.EXPECTATION:
        expectations.check(spec, findings)
    elif kind is kinds.DEFINITION:
        definitions.check(obj, findings)
    elif kind in kinds.ADMISSION or kinds.is_constraint(kind):
        admission_spec.check(obj, findings)
    elif kind is kinds.CRON_JOB:
        findings.warn((), "stored, but not scheduled: it makes no pods")


def _port(path: FieldPath, value: int | str | None, findings: Findings) -> None:
    if not isinstance(value, str):
        findings.within(path, value, 1, 65535)
    elif not any(letter.isalpha() for letter in value):
        findings.error(path, f"{value!r} is taken for a port's name; write a number without quotes")


def _address(path: FieldPath, text: str, findings: Findings, *, reachable: bool = False) -> None:
    try:
        address = ip_address(text)
    except ValueError:
        return findings.error(path, f"{text!r} is not an IP address")
    if reachable and (address.is_loopback or address.is_multicast or address.is_unspecified or address.is_reserved):
        findings.error(path, f"{text} is a special address, which no client could use")
    return None


def _pod(path: FieldPath, spec: Obj, findings: Findings) -> None:
    if not spec.get("containers"):
        findings.warn((*path, "containers"), "there are none; Kubernetes would refuse this pod")
    for field in ("nodeName", "hostname", "subdomain"):
        if spec.get(field):
            check_name((*path, field), spec[field], findings)
    _name_resolution(path, spec, findings)
    findings.one_of((*path, "restartPolicy"), spec["restartPolicy"], "Always", "OnFailure", "Never")
    for group in ("containers", "initContainers"):
        for at, container in enumerate(spec.get(group, ())):
            _container((*path, group, at), container, findings)


def _name_resolution(path: FieldPath, spec: Obj, findings: Findings) -> None:
    """These end up in resolv.conf and hosts, where a space or a line break would start something new."""
    policies = "ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"
    findings.one_of((*path, "dnsPolicy"), spec["dnsPolicy"], *policies)
    config = spec.get("dnsConfig", {})
    if spec["dnsPolicy"] == "None" and not config.get("nameservers"):
        findings.error((*path, "dnsConfig"), "needs nameservers when dnsPolicy is None")
    for at, server in enumerate(config.get("nameservers", ())):
        _address((*path, "dnsConfig", "nameservers", at), server, findings)
    words: list[tuple[FieldPath, str]] = [(("dnsConfig", "searches"), one) for one in config.get("searches", ())]
    words += [
        (("dnsConfig", "options"), one.get("name", "") + one.get("value", "")) for one in config.get("options", ())
    ]
    for at, alias in enumerate(spec.get("hostAliases", ())):
        _address((*path, "hostAliases", at, "ip"), alias.get("ip", ""), findings)
        words += [(("hostAliases", at, "hostnames"), one) for one in alias.get("hostnames", ())]
    for place, word in words:
        if not word.isprintable() or word.split() != [word]:
            findings.error((*path, *place), f"{word!r} must be one word")


def _container(path: FieldPath, container: Obj, findings: Findings) -> None:
    if not container.get("image"):
        findings.warn((*path, "image"), "is missing; Kubernetes would refuse this pod")
    elif pods.is_real(container) and not container.get("command"):
        findings.error((*path, "command"), f"is required with image {pods.HOST_IMAGE}")
    for at, port in enumerate(container.get("ports", ())):
        here = (*path, "ports", at)
        if "containerPort" not in port:
            findings.warn(here, "has no containerPort, and is ignored")
        _port((*here, "containerPort"), port.get("containerPort"), findings)
        _port((*here, "hostPort"), port.get("hostPort") or None, findings)
        findings.one_of((*here, "protocol"), port["protocol"], *_PROTOCOLS)
    for probe in ("readinessProbe", "livenessProbe", "startupProbe"):
        for action in ("httpGet", "tcpSocket", "grpc"):
            _port((*path, probe, action, "port"), container.get(probe, {}).get(action, {}).get("port"), findings)
    for bound in ("requests", "limits"):
        for resource, amount in container.get("resources", {}).get(bound, {}).items():
            try:
                quantity.millis(str(amount or 0))
            except ValueError as error:
                findings.error((*path, "resources", bound, resource), str(error))


def _workload(kind: kinds.Kind, spec: Obj, findings: Findings) -> None:
    for field in ("replicas", "parallelism"):
        findings.within(("spec", field), spec.get(field), 0, MAX_PODS)
    labels = spec["template"]["metadata"]["labels"]
    check_labels(("spec", "template", "metadata", "labels"), labels, findings)
    _pod(("spec", "template", "spec"), spec["template"]["spec"], findings)
    selector = spec.get("selector", {})
    if kind is kinds.REPLICATION_CONTROLLER:
        selector = {"matchLabels": selector}
    before = len(findings.errors)
    check_selector(("spec", "selector"), selector, findings)
    if not any(selector.values()):
        findings.error(("spec", "selector"), "is required")
    elif len(findings.errors) == before and not selectors.matches(selectors.from_spec(selector), labels):
        findings.error(("spec", "selector"), "does not match spec.template.metadata.labels")


def _service(spec: Obj, findings: Findings) -> None:
    findings.one_of(("spec", "type"), spec["type"], "ClusterIP", "NodePort", "LoadBalancer", "ExternalName")
    findings.one_of(("spec", "sessionAffinity"), spec["sessionAffinity"], "None", "ClientIP")
    for field in ("internalTrafficPolicy", "externalTrafficPolicy"):
        findings.one_of(("spec", field), spec.get(field), "Cluster", "Local")
    if spec.get("clusterIP") not in (None, "", "None"):
        _address(("spec", "clusterIP"), spec["clusterIP"], findings)
    for at, address in enumerate(spec.get("externalIPs", ())):
        _address(("spec", "externalIPs", at), address, findings, reachable=True)
    if spec.get("loadBalancerIP"):
        _address(("spec", "loadBalancerIP"), spec["loadBalancerIP"], findings, reachable=True)
    for at, text in enumerate(spec.get("loadBalancerSourceRanges", ())):
        try:
            ip_network(text.strip(), strict=False)
        except ValueError:
            findings.error(("spec", "loadBalancerSourceRanges", at), f"{text!r} is not a CIDR")
    timeout = spec.get("sessionAffinityConfig", {}).get("clientIP", {}).get("timeoutSeconds")
    findings.within(("spec", "sessionAffinityConfig", "clientIP", "timeoutSeconds"), timeout, 1, 86400)
    if spec["type"] == "ExternalName":
        check_name(("spec", "externalName"), spec.get("externalName", "").removesuffix("."), findings)
    if not spec["ports"] and spec["type"] != "ExternalName" and spec.get("clusterIP") != "None":
        findings.error(("spec", "ports"), "is required")
    seen: set[object] = set()
    for at, port in enumerate(spec["ports"]):
        here = ("spec", "ports", at)
        if "port" not in port:
            findings.error((*here, "port"), "is required")
            continue
        _port((*here, "port"), port["port"], findings)
        _port((*here, "targetPort"), port["targetPort"], findings)
        findings.one_of((*here, "protocol"), port["protocol"], *_PROTOCOLS)
        number, name = (port["port"], port["protocol"]), port.get("name", "")
        if number in seen:
            findings.error((*here, "port"), f"{port['port']}/{port['protocol']} is given twice")
        elif name in seen:
            findings.error((*here, "name"), "each port of a Service needs a name of its own")
        seen |= {number, name}


def _slice(obj: Obj, findings: Findings) -> None:
    findings.one_of(("addressType",), obj.get("addressType", ""), "IPv4", "IPv6", "FQDN")
    for at, port in enumerate(obj["ports"]):
        _port(("ports", at, "port"), port.get("port"), findings)
        findings.one_of(("ports", at, "protocol"), port["protocol"], *_PROTOCOLS)
    for at, endpoint in enumerate(obj["endpoints"] if obj.get("addressType") == "IPv4" else ()):
        try:
            IPv4Address(endpoint.get("addresses", [])[0])
        except (IndexError, ValueError):
            findings.error(("endpoints", at, "addresses"), "must start with an IPv4 address")


def _endpoints(obj: Obj, findings: Findings) -> None:
    for number, subset in enumerate(obj.get("subsets", ())):
        for field in ("addresses", "notReadyAddresses"):
            for at, one in enumerate(subset.get(field, ())):
                _address(("subsets", number, field, at, "ip"), one.get("ip", ""), findings)
        for at, port in enumerate(subset.get("ports", ())):
            _port(("subsets", number, "ports", at, "port"), port.get("port"), findings)
            findings.one_of(("subsets", number, "ports", at, "protocol"), port.get("protocol"), *_PROTOCOLS)


def _policy(spec: Obj, findings: Findings) -> None:
    check_selector(("spec", "podSelector"), spec["podSelector"], findings)
    for at, kind in enumerate(spec["policyTypes"]):
        findings.one_of(("spec", "policyTypes", at), kind, "Ingress", "Egress")
    for direction, peers in (("ingress", "from"), ("egress", "to")):
        for number, rule in enumerate(spec.get(direction, ())):
            for at, peer in enumerate(rule.get(peers, ())):
                _peer(("spec", direction, number, peers, at), peer, findings)
            for at, port in enumerate(rule.get("ports", ())):
                _policy_port(("spec", direction, number, "ports", at), port, findings)


def _peer(path: FieldPath, peer: Obj, findings: Findings) -> None:
    if not peer:
        findings.error(path, "needs podSelector, namespaceSelector or ipBlock; write {} to select everything")
    for field in ("podSelector", "namespaceSelector"):
        check_selector((*path, field), peer.get(field, {}), findings)
    if "ipBlock" not in peer:
        return
    if len(peer) > 1:
        findings.error((*path, "ipBlock"), "cannot share a peer with a selector; start a new list item")
    check_block((*path, "ipBlock"), peer["ipBlock"], findings)


def _policy_port(path: FieldPath, port: Obj, findings: Findings) -> None:
    findings.one_of((*path, "protocol"), port["protocol"], *_PROTOCOLS)
    _port((*path, "port"), port.get("port"), findings)
    if "endPort" in port and isinstance(port.get("port"), int):
        findings.within((*path, "endPort"), port["endPort"], port["port"], 65535)
    elif "endPort" in port:
        findings.error((*path, "endPort"), "needs a numeric port beside it")
