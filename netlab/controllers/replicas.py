"""ReplicaSets, ReplicationControllers and Jobs: a number of pods that are all alike."""

from collections import Counter
from typing import Any

from netlab.client.component import Component
from netlab.controllers.workload import Owner, count_ready, new_pod, replica_counts
from netlab.objects import core, kinds, pods
from netlab.objects.core import Obj


async def _keep(component: Component, owner: Obj, children: list[Obj], wanted: int) -> None:
    for _ in range(wanted - len(children)):
        await component.create(new_pod(owner))
    for pod in _least_needed_first(children)[: max(0, len(children) - wanted)]:
        await component.delete(pod)


def _least_needed_first(children: list[Obj]) -> list[Obj]:
    """Unplaced, then unready, then those that share a node, then the newest."""
    oldest_first = sorted(children, key=lambda pod: (pod["metadata"]["creationTimestamp"], pods.endpoint(pod)))
    crowd: Counter[str] = Counter()
    ranks = {}
    for age, pod in enumerate(oldest_first):
        crowd[pods.node(pod)] += 1
        ranks[core.name(pod)] = bool(pods.node(pod)), pods.is_ready(pod), -crowd[pods.node(pod)], -age
    return sorted(children, key=lambda pod: ranks[core.name(pod)])


class ReplicaSets(Owner):
    def __init__(self, component: Component, kind: kinds.Kind = kinds.REPLICA_SET) -> None:
        super().__init__(component, kind)

    async def reconcile(self, owner: Obj, children: list[Obj]) -> dict[str, Any]:
        await _keep(self.component, owner, children, owner["spec"]["replicas"])
        return replica_counts(children)


class Jobs(Owner):
    """A stand-in never finishes, so a Job's pods stay, to be probed like any other."""

    def __init__(self, component: Component) -> None:
        super().__init__(component, kinds.JOB)

    async def reconcile(self, owner: Obj, children: list[Obj]) -> dict[str, Any]:
        spec = owner["spec"]
        wanted = min(spec["parallelism"], spec.get("completions", spec["parallelism"]))
        await _keep(self.component, owner, children, 0 if spec.get("suspend") else max(0, wanted))
        return {"active": len(children), "ready": count_ready(children)}
