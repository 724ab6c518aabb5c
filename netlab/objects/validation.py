"""Checks on the meaning of Kubernetes objects whose fields have the right types and their defaults."""

from ipaddress import IPv4Address, ip_network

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
    topology_spec,
    workload_spec,
)
from netlab.objects.core import Obj
from netlab.objects.findings import Findings
from netlab.objects.names import (
    PROTOCOLS,
    check_address,
    check_block,
    check_labels,
    check_name,
    check_port,
    check_selector,
)


def check(obj: Obj, findings: Findings) -> None:
    kind = kinds.of(obj)
    check_name(("metadata", "name"), core.name(obj), findings, plain=kind.api_version != kinds.RBAC_API)
    if kind.namespaced:
        check_name(("metadata", "namespace"), core.namespace(obj), findings)
    check_labels(("metadata", "labels"), core.labels(obj), findings)
    spec = obj.get("spec", {})
    if kind is kinds.POD:
        workload_spec.check_pod(("spec",), spec, findings)
    elif kind in kinds.WORKLOADS:
        workload_spec.check_workload(kind, spec, findings)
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
        workload_spec.check_cron_job(spec, findings)
    elif kind is kinds.BUDGET:
        check_selector(("spec", "selector"), spec.get("selector", {}), findings)
        workload_spec.check_shares(("spec",), spec, findings, "minAvailable", "maxUnavailable")
    elif kind is kinds.NODE:
        topology_spec.check_taints(("spec", "taints"), spec.get("taints", []), findings)
    elif kind is kinds.CLUSTER_ROLE:
        for at, selector in enumerate(obj.get("aggregationRule", {}).get("clusterRoleSelectors", ())):
            check_selector(("aggregationRule", "clusterRoleSelectors", at), selector, findings)


def _service(spec: Obj, findings: Findings) -> None:
    findings.one_of(("spec", "type"), spec["type"], "ClusterIP", "NodePort", "LoadBalancer", "ExternalName")
    findings.one_of(("spec", "sessionAffinity"), spec["sessionAffinity"], "None", "ClientIP")
    for field in ("internalTrafficPolicy", "externalTrafficPolicy"):
        findings.one_of(("spec", field), spec.get(field), "Cluster", "Local")
    if spec.get("clusterIP") not in (None, "", "None"):
        check_address(("spec", "clusterIP"), spec["clusterIP"], findings)
    for at, address in enumerate(spec.get("externalIPs", ())):
        check_address(("spec", "externalIPs", at), address, findings, reachable=True)
    if spec.get("loadBalancerIP"):
        check_address(("spec", "loadBalancerIP"), spec["loadBalancerIP"], findings, reachable=True)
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
        check_port((*here, "port"), port["port"], findings)
        check_port((*here, "targetPort"), port["targetPort"], findings)
        findings.one_of((*here, "protocol"), port["protocol"], *PROTOCOLS)
        number, name = (port["port"], port["protocol"]), port.get("name", "")
        if number in seen:
            findings.error((*here, "port"), f"{port['port']}/{port['protocol']} is given twice")
        elif name in seen:
            findings.error((*here, "name"), "each port of a Service needs a name of its own")
        seen |= {number, name}


def _slice(obj: Obj, findings: Findings) -> None:
    findings.one_of(("addressType",), obj.get("addressType", ""), "IPv4", "IPv6", "FQDN")
    for at, port in enumerate(obj["ports"]):
        check_port(("ports", at, "port"), port.get("port"), findings)
        findings.one_of(("ports", at, "protocol"), port["protocol"], *PROTOCOLS)
    for at, endpoint in enumerate(obj["endpoints"] if obj.get("addressType") == "IPv4" else ()):
        try:
            IPv4Address(endpoint.get("addresses", [])[0])
        except (IndexError, ValueError):
            findings.error(("endpoints", at, "addresses"), "must start with an IPv4 address")


def _endpoints(obj: Obj, findings: Findings) -> None:
    for number, subset in enumerate(obj.get("subsets", ())):
        for field in ("addresses", "notReadyAddresses"):
            for at, one in enumerate(subset.get(field, ())):
                check_address(("subsets", number, field, at, "ip"), one.get("ip", ""), findings)
        for at, port in enumerate(subset.get("ports", ())):
            check_port(("subsets", number, "ports", at, "port"), port.get("port"), findings)
            findings.one_of(("subsets", number, "ports", at, "protocol"), port.get("protocol"), *PROTOCOLS)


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
    findings.one_of((*path, "protocol"), port["protocol"], *PROTOCOLS)
    check_port((*path, "port"), port.get("port"), findings)
    if "endPort" in port and isinstance(port.get("port"), int):
        findings.within((*path, "endPort"), port["endPort"], port["port"], 65535)
    elif "endPort" in port:
        findings.error((*path, "endPort"), "needs a numeric port beside it")
