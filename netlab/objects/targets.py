"""What a TARGET means: `[NAMESPACE/][KIND/]NAME`, or an address."""

import re
from dataclasses import dataclass, replace
from ipaddress import IPv4Address
from typing import Protocol

from netlab.errors import NetlabError, NotFound, suggestion
from netlab.objects import core, kinds, pods, services, system, topology
from netlab.objects.core import Obj


class Objects(Protocol):
    def find(self, kind: str, namespace: str | None = None, name: str | None = None) -> list[Obj]: ...


@dataclass(frozen=True)
class Target:
    name: str  # in full
    address: str
    netns: str = ""  # none for a Service, a bare address, or a pod of another machine
    obj: Obj | None = None  # a pod or a Service
    dns_name: str = ""  # if an outside host was asked for by one

    @property
    def is_service(self) -> bool:
        return self.obj is not None and self.obj["kind"] == kinds.SERVICE.name

    def seen_from(self, source: "Target") -> "Target":
        """From outside the cluster, a Service is at its external address, if it has one."""
        outside = source.name.partition("/")[0] in ("host", "router") and not source.obj
        external = services.external_addresses(self.obj) if self.obj and self.is_service and outside else []
        return replace(self, address=external[0]) if external else self

    def inside(self) -> str:
        """Its namespace, for a target that must be able to send."""
        if self.obj and not self.netns and not self.is_service:
            raise NetlabError(f"{self.name} runs on another machine; run this there")
        if not self.netns:
            raise NetlabError(f"nothing can run inside {self.name}; name a pod, a workload, a node or a host")
        return self.netns


def of_pod(pod: Obj, lab: topology.Topology) -> Target:
    node = lab.nodes.get(pods.node(pod))
    if not node or not pods.address(pod):
        why = core.condition(pod, "PodScheduled").get("message", f"it is {core.status(pod).get('phase', 'Pending')}")
        raise NetlabError(f"pod {core.path(pod)} is not running: {why}")
    netns = node.namespace if pods.on_host_network(pod) else topology.pod_namespace(pods.endpoint(pod))
    return Target(core.path(pod), pods.address(pod), netns if node.name in lab.own_nodes else "", pod)


def pods_meant(text: str) -> tuple[str, str, str] | None:
    """The namespace, kind and name in the target of a pod or a workload, whether or not it exists."""
    *scope, name = text.split("/")
    kind = kinds.find(scope[-1]) if scope else None
    if not all([*scope, name]) or len(scope) > 1 + bool(kind) or kind not in (None, kinds.POD, *kinds.WORKLOADS):
        return None
    return scope[0] if len(scope) > bool(kind) else "default", (kind or kinds.POD).name, name


def read_topology(objects: Objects) -> topology.Topology:
    return topology.read(objects.find(kinds.TOPOLOGY.name)[0])


def resolve(objects: Objects, text: str, namespace: str = "default") -> Target:
    """A workload stands for its first ready pod."""
    return resolve_all(objects, text, namespace)[0]


def resolve_all(objects: Objects, text: str, namespace: str = "default") -> list[Target]:
    lab = read_topology(objects)
    if text in lab.machines:
        return [Target(text, lab.machines[text].address, lab.namespaces[text])]
    if text == topology.ROUTER_TARGET:
        return [Target(text, lab.segments[0].gateway, topology.ROUTER)]
    for name, host in lab.hosts.items():
        if text.lower().removesuffix(".") in map(str.lower, host.dns_names) and "." in text:
            return [Target(f"host/{name}", host.address, host.namespace, dns_name=text)]
    found = find_objects(objects, text, namespace)
    if not found:
        return [Target(text, text)]
    if kinds.of(found[0]) is kinds.SERVICE:
        return [_of_service(found[0])]
    found.sort(key=lambda pod: (not pods.is_ready(pod), not pods.address(pod), core.name(pod)))
    return [of_pod(pod, lab) for pod in [pod for pod in found if pods.address(pod)] or found]


def _of_service(service: Obj) -> Target:
    name = f"{core.namespace(service)}/svc/{core.name(service)}"
    if not services.cluster_ip(service):
        raise NetlabError(f"{name} has no ClusterIP; name one of its pods")
    return Target(name, services.cluster_ip(service), obj=service)


def find_objects(objects: Objects, text: str, namespace: str) -> list[Obj]:
    """The Service or the pods that a target names. Nothing, if it is an address."""
    *scope, name = text.split("/")
    if len(scope) > 2 or not all([*scope, name]):
        raise NetlabError(f"{text!r} is not a target such as web-1, shop/deploy/web, svc/api or node/node-a")
    # In two parts, the first is a kind or a namespace; it may even be both.
    readings = [(namespace, kinds.POD)] if not scope else []
    if scope and (kind := kinds.find(scope[-1])):
        readings.append((scope[0] if len(scope) == 2 else namespace, kind))
    if len(scope) == 1:
        readings.append((scope[0], kinds.POD))
    for within, kind in readings:
        if kind in (kinds.POD, kinds.SERVICE):
            found = objects.find(kind.name, within, name)
        elif kind in (kinds.GATEWAY, kinds.INGRESS):
            served = [system.gateway_key(one) for one in objects.find(kind.name, within, name)]
            found = [service for key in served for service in objects.find(kinds.SERVICE.name, *key)]
        else:
            found = [
                pod
                for pod in objects.find(kinds.POD.name, within)
                if pods.belongs(pod, kind.name, name) and not core.is_terminating(pod)
            ]
            if not found and kind in kinds.WORKLOADS and objects.find(kind.name, within, name):
                raise NetlabError(f"{text} has no pods")
        if found:
            return found
    if re.fullmatch(r"[\d.]+", text):
        try:
            IPv4Address(text)
        except ValueError as error:
            raise NetlabError(f"{text!r} is not an IPv4 address: {error}") from None
        return []
    raise NotFound(f"there is no {text}{_nearest(objects, text, namespace)}")


def _nearest(objects: Objects, text: str, namespace: str) -> str:
    known = [name for lab in objects.find(kinds.TOPOLOGY.name) for name in topology.read(lab).namespaces]
    for kind in (kinds.POD, kinds.DEPLOYMENT, kinds.STATEFUL_SET, kinds.DAEMON_SET, kinds.JOB, kinds.SERVICE):
        word = "" if kind is kinds.POD else kind.short or kind.name.lower()
        for obj in objects.find(kind.name):
            within = "" if core.namespace(obj) == namespace else core.namespace(obj)
            known.append("/".join(filter(None, (within, word, core.name(obj)))))
    same_name = [one for one in known if one.rpartition("/")[2] == text.rpartition("/")[2]]
    return f"; did you mean {same_name[0]!r}?" if same_name else suggestion(text, known)
