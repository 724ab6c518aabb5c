"""Facts about Services and their EndpointSlices."""

from ipaddress import IPv4Network
from typing import NamedTuple

from netlab.objects import core, pods
from netlab.objects.core import Key, Obj

SERVICE_NAME = "kubernetes.io/service-name"
_DEFAULT_AFFINITY = 10800


class Backend(NamedTuple):
    address: str
    port: int
    node: str


def cluster_ip(service: Obj) -> str:
    """Empty for a headless or ExternalName Service."""
    address: str = service["spec"].get("clusterIP", "None")
    return "" if address == "None" else address


def served_by(endpoint_slice: Obj) -> Key:
    return core.namespace(endpoint_slice), core.labels(endpoint_slice).get(SERVICE_NAME, "")


def slice_terms(endpoint_slice: Obj) -> list[Key]:
    return [served_by(endpoint_slice)] if endpoint_slice["addressType"] == "IPv4" else []


def external_addresses(service: Obj) -> list[str]:
    assigned = [one["ip"] for one in core.status(service).get("loadBalancer", {}).get("ingress", ())]
    given = assigned * (service["spec"]["type"] == "LoadBalancer") + service["spec"].get("externalIPs", [])
    return [address for address in dict.fromkeys(given) if ":" not in address]


class Offer(NamedTuple):
    """One port of a Service, or one hostPort of a pod: where it is asked for, and who can answer."""

    name: str
    protocol: str
    port: int
    ready: tuple[Backend, ...]
    ending: tuple[Backend, ...] = ()  # terminating, and still serving
    cluster_ip: str = ""
    external: tuple[str, ...] = ()
    node_port: int = 0
    internal_local: bool = False
    external_local: bool = False
    affinity: int = 0  # seconds
    sources: tuple[str, ...] | None = None  # the CIDRs that may use the external addresses, if not all

    def backends(self, node: str | None = None) -> tuple[Backend, ...]:
        """On one node, or anywhere. Terminating ones serve only when no other can."""
        ready, ending = (tuple(one for one in group if node in (None, one.node)) for group in (self.ready, self.ending))
        return ready or ending


def offers(service: Obj, slices: list[Obj]) -> list[Offer]:
    spec = service["spec"]
    affinity = spec.get("sessionAffinityConfig", {}).get("clientIP", {}).get("timeoutSeconds", _DEFAULT_AFFINITY)
    ranges = spec.get("loadBalancerSourceRanges") if spec["type"] == "LoadBalancer" else None
    return [
        Offer(
            f"{core.path(service)}:{port['port']}/{port['protocol']}",
            port["protocol"],
            port["port"],
            *backends(port, slices),
            cluster_ip=cluster_ip(service),
            external=tuple(external_addresses(service)),
            node_port=port.get("nodePort", 0),
            internal_local=spec.get("internalTrafficPolicy") == "Local",
            external_local=spec.get("externalTrafficPolicy") == "Local",
            affinity=affinity if spec["sessionAffinity"] == "ClientIP" else 0,
            sources=tuple(str(IPv4Network(one.strip(), strict=False)) for one in ranges if ":" not in one)
            if ranges
            else None,
        )
        for port in spec["ports"]
        if cluster_ip(service)
    ]


def backends(port: Obj, slices: list[Obj]) -> tuple[tuple[Backend, ...], tuple[Backend, ...]]:
    """The ready ones, and those that still serve as they end."""
    ready, ending = set(), set()
    for one in slices:
        for offered in one["ports"]:
            if "port" not in offered or any(offered.get(f, "") != port.get(f, "") for f in ("name", "protocol")):
                continue
            for endpoint in one["endpoints"]:
                backend = Backend(endpoint["addresses"][0], offered["port"], endpoint.get("nodeName", ""))
                state = endpoint.get("conditions", {})
                if state.get("ready", True):
                    ready.add(backend)
                elif state.get("serving", True) and state.get("terminating"):
                    ending.add(backend)
    return tuple(sorted(ready)), tuple(sorted(ending))


def host_ports(pod: Obj) -> list[Offer]:
    """As a Service with one backend, at the node's address, that keeps the client's address."""
    if not pods.endpoint(pod):
        return []
    return [
        Offer(
            f"{core.path(pod)}:hostPort-{port['hostPort']}/{port['protocol']}",
            port["protocol"],
            port["hostPort"],
            (Backend(pods.address(pod), port["containerPort"], pods.node(pod)),),
            external=(core.status(pod)["hostIP"],),
            external_local=True,
        )
        for container in pods.containers(pod["spec"])
        for port in container.get("ports", ())
        if port.get("hostPort") and "containerPort" in port
    ]
