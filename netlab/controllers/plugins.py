"""The scheduler's filters and scores, with Kubernetes' wording and weights."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from netlab.controllers import placement
from netlab.objects import core, pods, quantity
from netlab.objects.core import Obj

_RESOURCES = ("cpu", "memory")


@dataclass(frozen=True)
class Demand:
    """What one pod asks of a node."""

    spec: Obj
    requests: dict[str, int]
    host_ports: frozenset[pods.Port]
    workload: tuple[str, ...]

    @classmethod
    def of(cls, pod: Obj) -> "Demand":
        spec = pod["spec"]
        running = pods.containers(spec)
        requests = {
            name: max(
                [
                    sum(_request(one, name) for one in running),
                    *(_request(one, name) for one in spec.get("initContainers", ())),
                ]
            )
            for name in _RESOURCES
        }
        field = "containerPort" if pods.on_host_network(pod) else "hostPort"
        ports = (port for one in running for port in one.get("ports", ()) if port.get(field))
        host_ports = frozenset(pods.Port(port["protocol"], port[field]) for port in ports)
        return cls(spec, requests, host_ports, (core.namespace(pod), *pods.workload(pod)))


def _request(container: Obj, name: str) -> int:
    resources = container.get("resources", {})
    return quantity.millis(resources.get("requests", {}).get(name, resources.get("limits", {}).get(name)) or 0)


@dataclass
class Load:
    """What the pods bound to one node ask of it."""

    pods: int = 0
    requested: Counter[str] = field(default_factory=Counter)
    host_ports: Counter[tuple[str, int]] = field(default_factory=Counter)
    workloads: Counter[tuple[str, ...]] = field(default_factory=Counter)

    def add(self, demand: Demand, sign: int = 1) -> None:
        self.pods += sign
        self.workloads[demand.workload] += sign
        for name, amount in demand.requests.items():
            self.requested[name] += sign * amount
        for port in demand.host_ports:
            self.host_ports[port] += sign


class Candidate:
    def __init__(self, node: Obj, load: Load) -> None:
        self.node, self.load = node, load
        self.allocatable = {name: quantity.millis(amount) for name, amount in node["status"]["allocatable"].items()}


def _taints(pod: Demand, on: Candidate) -> Iterable[str]:
    if placement.untolerated(pod.spec, on.node, "NoSchedule", "NoExecute"):
        yield "node(s) had untolerated taint(s)"


def _affinity(pod: Demand, on: Candidate) -> Iterable[str]:
    if not placement.suits(pod.spec, on.node):
        yield "node(s) didn't match Pod's node affinity/selector"


def _ports(pod: Demand, on: Candidate) -> Iterable[str]:
    if any(on.load.host_ports[port] for port in pod.host_ports):
        yield "node(s) didn't have free ports for the requested pod ports"


def _fit(pod: Demand, on: Candidate) -> Iterable[str]:
    if on.load.pods >= on.allocatable["pods"] // 1000:
        yield "Too many pods"
    for name, amount in pod.requests.items():
        if amount and on.load.requested[name] + amount > on.allocatable[name]:
            yield f"Insufficient {name}"


def objections(pod: Demand, on: Candidate) -> list[str]:
    """The reasons of the first filter that has any."""
    for plugin in (_taints, _affinity, _ports, _fit):
        if reasons := list(plugin(pod, on)):
            return reasons
    return []


def _fewer_is_better(counts: list[int]) -> list[float]:
    low, high = min(counts), max(counts)
    return [100 * (high - count) / (high - low or 1) for count in counts]


def _preferred_taints(pod: Demand, among: list[Candidate]) -> list[float]:
    return _fewer_is_better([placement.untolerated(pod.spec, one.node, "PreferNoSchedule") for one in among])


def _least_allocated(pod: Demand, among: list[Candidate]) -> list[float]:
    return [
        100
        - 50
        * sum((one.load.requested[name] + pod.requests[name]) / (one.allocatable[name] or 1) for name in _RESOURCES)
        for one in among
    ]


def _spread(pod: Demand, among: list[Candidate]) -> list[float]:
    return _fewer_is_better([one.load.workloads[pod.workload] for one in among])


_SCORES: list[tuple[int, Callable[[Demand, list[Candidate]], list[float]]]] = [
    (3, _preferred_taints),
    (1, _least_allocated),
    (2, _spread),
]


def best(pod: Demand, among: list[Candidate]) -> Candidate:
    """Ties go to the emptiest node, then the first, so that the same manifests give the same lab."""
    columns = [[weight * score for score in plugin(pod, among)] for weight, plugin in _SCORES]
    totals = [round(sum(row)) for row in zip(*columns, strict=True)]
    return max(zip(totals, among, strict=True), key=lambda pair: (pair[0], -pair[1].load.pods))[1]
