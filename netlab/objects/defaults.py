"""The values that Kubernetes fills in, as far as the network depends on them."""

from netlab.objects import core, kinds
from netlab.objects.core import Obj

NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"


def apply(obj: Obj) -> Obj:
    kind = kinds.of(obj)
    if kind is kinds.NAMESPACE:
        return core.with_metadata(obj, labels={**core.labels(obj), NAMESPACE_NAME_LABEL: core.name(obj)})
    spec = obj.get("spec", {})
    if kind is kinds.POD:
        return {**obj, "spec": _pod(spec)}
    if kind is kinds.SERVICE:
        return {**obj, "spec": _service(spec)}
    if kind is kinds.NETWORK_POLICY:
        return {**obj, "spec": _policy(spec)}
    if kind is kinds.ENDPOINT_SLICE:
        return {**obj, "endpoints": obj.get("endpoints", []), "ports": _with_protocol(obj.get("ports", []))}
    if kind in kinds.WORKLOADS:
        return {**obj, "spec": _workload(kind, core.name(obj), spec)}
    return obj


def _with_protocol(ports: list[Obj]) -> list[Obj]:
    return [{**port, "protocol": port.get("protocol") or "TCP"} for port in ports]


def _pod(spec: Obj) -> Obj:
    def container(one: Obj) -> Obj:
        return {**one, "ports": _with_protocol(one["ports"])} if "ports" in one else one

    lists: Obj = {
        name: [container(one) for one in spec[name]] for name in ("containers", "initContainers") if name in spec
    }
    return {"dnsPolicy": "ClusterFirst", "restartPolicy": "Always", **spec, **lists}


def _workload(kind: kinds.Kind, name: str, spec: Obj) -> Obj:
    template = spec.get("template", {})
    metadata = template.get("metadata", {})
    labels = metadata.get("labels", {})
    if kind is kinds.JOB:
        labels = {**labels, "job-name": name, "batch.kubernetes.io/job-name": name}
        spec = {"parallelism": 1, "selector": {"matchLabels": {"batch.kubernetes.io/job-name": name}}, **spec}
    if kind is kinds.REPLICATION_CONTROLLER:
        spec = {"selector": labels, **spec}
    if kind in kinds.SCALABLE:
        spec = {"replicas": 1, **spec}
    return {**spec, "template": {"metadata": {**metadata, "labels": labels}, "spec": _pod(template.get("spec", {}))}}


def _service(spec: Obj) -> Obj:
    ports = [{**port, "targetPort": port.get("targetPort") or port.get("port")} for port in spec.get("ports", [])]
    spec = {"type": "ClusterIP", "sessionAffinity": "None", **spec, "ports": _with_protocol(ports)}
    if spec["type"] in ("NodePort", "LoadBalancer"):
        spec.setdefault("externalTrafficPolicy", "Cluster")
    return spec


def _policy(spec: Obj) -> Obj:
    def rule(one: Obj) -> Obj:
        return {**one, "ports": _with_protocol(one["ports"])} if "ports" in one else one

    rules: Obj = {name: [rule(one) for one in spec[name]] for name in ("ingress", "egress") if name in spec}
    types = spec.get("policyTypes") or ["Ingress", *(["Egress"] if spec.get("egress") else [])]
    return {"podSelector": {}, **spec, **rules, "policyTypes": types}
