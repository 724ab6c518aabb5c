"""Checks on pods and on what makes them."""

import time

from netlab.errors import FieldPath, Invalid
from netlab.objects import kinds, pods, quantity, selectors
from netlab.objects.core import Obj
from netlab.objects.findings import Findings
from netlab.objects.names import PROTOCOLS, check_address, check_labels, check_name, check_port, check_selector

MAX_PODS = 10_000


def check_pod(path: FieldPath, spec: Obj, findings: Findings) -> None:
    if not spec.get("containers"):
        findings.tolerate((*path, "containers"), "there are none; Kubernetes would refuse this pod")
    for field in ("nodeName", "hostname", "subdomain"):
        if spec.get(field):
            check_name((*path, field), spec[field], findings)
    _name_resolution(path, spec, findings)
    if spec.get("readinessGates"):
        findings.warn((*path, "readinessGates"), "are ignored, since the lab has no controller to open them")
    for field in ("affinity", "topologySpreadConstraints"):
        _placement((*path, field), spec.get(field), findings)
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
        check_address((*path, "dnsConfig", "nameservers", at), server, findings)
    words: list[tuple[FieldPath, str]] = [(("dnsConfig", "searches"), one) for one in config.get("searches", ())]
    words += [
        (("dnsConfig", "options"), one.get("name", "") + one.get("value", "")) for one in config.get("options", ())
    ]
    for at, alias in enumerate(spec.get("hostAliases", ())):
        check_address((*path, "hostAliases", at, "ip"), alias.get("ip", ""), findings)
        words += [(("hostAliases", at, "hostnames"), one) for one in alias.get("hostnames", ())]
    for place, word in words:
        if not word.isprintable() or word.split() != [word]:
            findings.error((*path, *place), f"{word!r} must be one word")


def _container(path: FieldPath, container: Obj, findings: Findings) -> None:
    if not container.get("image"):
        findings.tolerate((*path, "image"), "is missing; Kubernetes would refuse this pod")
    elif pods.is_real(container) and not container.get("command"):
        findings.error((*path, "command"), f"is required with image {pods.HOST_IMAGE}")
    for at, port in enumerate(container.get("ports", ())):
        here = (*path, "ports", at)
        if "containerPort" not in port:
            findings.warn(here, "has no containerPort, and is ignored")
        check_port((*here, "containerPort"), port.get("containerPort"), findings)
        check_port((*here, "hostPort"), port.get("hostPort") or None, findings)
        findings.one_of((*here, "protocol"), port["protocol"], *PROTOCOLS)
    for probe in ("readinessProbe", "livenessProbe", "startupProbe"):
        for action in ("httpGet", "tcpSocket", "grpc"):
            check_port((*path, probe, action, "port"), container.get(probe, {}).get(action, {}).get("port"), findings)
    for bound in ("requests", "limits"):
        for resource, amount in container.get("resources", {}).get(bound, {}).items():
            try:
                quantity.millis(str(amount or 0))
            except ValueError as error:
                findings.error((*path, "resources", bound, resource), str(error))


def check_workload(kind: kinds.Kind, spec: Obj, findings: Findings) -> None:
    for field in ("replicas", "parallelism"):
        findings.within(("spec", field), spec.get(field), 0, MAX_PODS)
    _strategy(kind, spec, findings)
    labels = spec["template"]["metadata"]["labels"]
    check_labels(("spec", "template", "metadata", "labels"), labels, findings)
    check_pod(("spec", "template", "spec"), spec["template"]["spec"], findings)
    selector = spec.get("selector", {})
    if kind is kinds.REPLICATION_CONTROLLER:
        selector = {"matchLabels": selector}
    before = len(findings.errors)
    check_selector(("spec", "selector"), selector, findings)
    if not any(selector.values()):
        findings.error(("spec", "selector"), "is required")
    elif len(findings.errors) == before and not selectors.matches(selectors.from_spec(selector), labels):
        findings.error(("spec", "selector"), "does not match spec.template.metadata.labels")


def check_shares(path: FieldPath, given: Obj, findings: Findings, *fields: str) -> None:
    for field in given.keys() & fields:
        try:
            quantity.share(given[field], 100, round_up=True)
        except ValueError as error:
            findings.error((*path, field), str(error))


def _strategy(kind: kinds.Kind, spec: Obj, findings: Findings) -> None:
    field, other = ("strategy", "Recreate") if kind is kinds.DEPLOYMENT else ("updateStrategy", "OnDelete")
    if strategy := spec.get(field):
        path, rolling = ("spec", field, "rollingUpdate"), strategy.get("rollingUpdate", {})
        findings.one_of(("spec", field, "type"), strategy["type"], "RollingUpdate", other)
        check_shares(path, rolling, findings, "maxSurge", "maxUnavailable")
        if rolling and strategy["type"] == other:
            findings.error(path, f"may not be given when the type is {other}")
        if {rolling.get("maxSurge"), rolling.get("maxUnavailable")} <= {0, "0%"}:
            findings.error((*path, "maxUnavailable"), "may not be 0 when maxSurge is 0")


def _placement(path: FieldPath, value: object, findings: Findings) -> None:
    """Finds the label selectors at any depth of an affinity or a spread constraint."""
    for name, inner in (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    ):
        if name in ("labelSelector", "namespaceSelector"):
            check_selector((*path, name), inner, findings)
        else:
            _placement((*path, name), inner, findings)


def check_cron_job(spec: Obj, findings: Findings) -> None:
    from netlab.objects import schedules  # few labs have one

    findings.one_of(("spec", "concurrencyPolicy"), spec["concurrencyPolicy"], "Allow", "Forbid", "Replace")
    check_pod(
        ("spec", "jobTemplate", "spec", "template", "spec"), spec["jobTemplate"]["spec"]["template"]["spec"], findings
    )
    try:
        schedules.around(spec, time.time())
    except Invalid as problem:
        findings.errors.append(problem)
