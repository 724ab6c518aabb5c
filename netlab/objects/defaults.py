"""The values that Kubernetes fills in."""

import base64

from netlab.objects import core, kinds
from netlab.objects.core import Obj

NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"
_POD = {
    "dnsPolicy": "ClusterFirst",
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "securityContext": {},
    "terminationGracePeriodSeconds": 30,
}
_CONTAINER = {"resources": {}, "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}
_PROBE = {"failureThreshold": 3, "periodSeconds": 10, "successThreshold": 1, "timeoutSeconds": 1}
_SPECS: dict[kinds.Kind, Obj] = {
    kinds.DEPLOYMENT: {"progressDeadlineSeconds": 600, "revisionHistoryLimit": 10},
    kinds.DAEMON_SET: {"revisionHistoryLimit": 10},
    kinds.STATEFUL_SET: {"revisionHistoryLimit": 10, "podManagementPolicy": "OrderedReady"},
    kinds.JOB: {"parallelism": 1, "backoffLimit": 6, "completionMode": "NonIndexed", "suspend": False},
    kinds.CRON_JOB: {
        "concurrencyPolicy": "Allow",
        "suspend": False,
        "successfulJobsHistoryLimit": 3,
        "failedJobsHistoryLimit": 1,
    },
}
_ROLLING: dict[kinds.Kind, tuple[str, Obj]] = {
    kinds.DEPLOYMENT: ("strategy", {"maxSurge": "25%", "maxUnavailable": "25%"}),
    kinds.DAEMON_SET: ("updateStrategy", {"maxSurge": 0, "maxUnavailable": 1}),
    kinds.STATEFUL_SET: ("updateStrategy", {"partition": 0}),
}


def apply(obj: Obj) -> Obj:
    kind = kinds.of(obj)
    if kind is kinds.NAMESPACE:
        return core.with_metadata(obj, labels={**core.labels(obj), NAMESPACE_NAME_LABEL: core.name(obj)})
    spec = obj.get("spec", {})
    if kind is kinds.POD:
        return {**obj, "spec": {"enableServiceLinks": True, **_pod(spec, requesting=True)}}
    if kind is kinds.SERVICE:
        return {**obj, "spec": _service(spec)}
    if kind is kinds.NETWORK_POLICY:
        return {**obj, "spec": _policy(spec)}
    if kind is kinds.ENDPOINT_SLICE:
        return {**obj, "endpoints": obj.get("endpoints", []), "ports": _with_protocol(obj.get("ports", []))}
    if kind in kinds.WORKLOADS:
        return {**obj, "spec": _workload(kind, core.name(obj), spec)}
    if kind is kinds.CRON_JOB:
        job = spec.get("jobTemplate", {})
        inner = job.get("spec", {})
        job = job | {"spec": inner | {"template": _template(inner.get("template", {}))}}
        return {**obj, "spec": _SPECS[kind] | spec | {"jobTemplate": job}}
    if kind.name == "HorizontalPodAutoscaler" and not kind.custom and isinstance(spec, dict):
        return {**obj, "spec": {"minReplicas": 1, **spec}}
    if kind is kinds.SECRET:
        return _secret(obj)
    if kind in (kinds.ROLE_BINDING, kinds.CLUSTER_ROLE_BINDING):
        return {**obj, "roleRef": {"apiGroup": kind.group, **obj.get("roleRef", {})}}
    return obj


def _with_protocol(ports: list[Obj]) -> list[Obj]:
    return [{**port, "protocol": port.get("protocol") or "TCP"} for port in ports]


def _container(given: Obj, requesting: bool) -> Obj:
    name = given.get("image", "").rpartition("/")[2]
    pull = "Always" if ":" not in name or name.endswith(":latest") else "IfNotPresent"
    container = {**_CONTAINER, "imagePullPolicy": pull, **given}
    if "ports" in given:
        container["ports"] = _with_protocol(given["ports"])
    for probe in given.keys() & {"readinessProbe", "livenessProbe", "startupProbe"}:
        container[probe] = _PROBE | given[probe]
        if "httpGet" in given[probe]:
            container[probe]["httpGet"] = {"path": "/", "scheme": "HTTP", **given[probe]["httpGet"]}
    if requesting and "limits" in (resources := given.get("resources", {})):
        container["resources"] = resources | {"requests": resources["limits"] | resources.get("requests", {})}
    return container


def _pod(spec: Obj, *, requesting: bool = False) -> Obj:
    groups = (name for name in ("containers", "initContainers") if name in spec)
    return _POD | spec | {name: [_container(one, requesting) for one in spec[name]] for name in groups}


def _template(template: Obj, more_labels: dict[str, str] | None = None) -> Obj:
    metadata = template.get("metadata", {})
    labels = metadata.get("labels", {}) | (more_labels or {})
    return {"metadata": {**metadata, "labels": labels}, "spec": _pod(template.get("spec", {}))}


def _workload(kind: kinds.Kind, name: str, spec: Obj) -> Obj:
    own = {"job-name": name, "batch.kubernetes.io/job-name": name} if kind is kinds.JOB else {}
    template = _template(spec.get("template", {}), own)
    if kind is kinds.JOB:
        once = {} if spec.keys() & {"completions", "parallelism"} else {"completions": 1}
        spec = {"selector": {"matchLabels": {"batch.kubernetes.io/job-name": name}}, **once, **spec}
    if kind is kinds.REPLICATION_CONTROLLER:
        spec = {"selector": core.labels(template), **spec}
    if kind in kinds.SCALABLE:
        spec = {"replicas": 1, **spec}
    if kind in _ROLLING:
        field, pace = _ROLLING[kind]
        strategy = {"type": "RollingUpdate", **spec.get(field, {})}
        if strategy["type"] == "RollingUpdate":
            strategy["rollingUpdate"] = pace | strategy.get("rollingUpdate", {})
        spec = {**spec, field: strategy}
    return _SPECS.get(kind, {}) | spec | {"template": template}


def _secret(obj: Obj) -> Obj:
    written = {key: base64.b64encode(text.encode()).decode() for key, text in obj.get("stringData", {}).items()}
    rest = {field: value for field, value in obj.items() if field != "stringData"}
    return {"type": "Opaque", **rest, **({"data": obj.get("data", {}) | written} if written else {})}


def _service(spec: Obj) -> Obj:
    ports = [{**port, "targetPort": port.get("targetPort") or port.get("port")} for port in spec.get("ports", [])]
    spec = {"type": "ClusterIP", "sessionAffinity": "None", **spec, "ports": _with_protocol(ports)}
    if spec["type"] in ("NodePort", "LoadBalancer"):
        spec.setdefault("externalTrafficPolicy", "Cluster")
    if spec["type"] != "ExternalName":
        spec = {"internalTrafficPolicy": "Cluster", "ipFamilyPolicy": "SingleStack", **spec}
    return spec


def _policy(spec: Obj) -> Obj:
    def rule(one: Obj) -> Obj:
        return {**one, "ports": _with_protocol(one["ports"])} if "ports" in one else one

    rules: Obj = {name: [rule(one) for one in spec[name]] for name in ("ingress", "egress") if name in spec}
    types = spec.get("policyTypes") or ["Ingress", *(["Egress"] if spec.get("egress") else [])]
    return {"podSelector": {}, **spec, **rules, "policyTypes": types}
