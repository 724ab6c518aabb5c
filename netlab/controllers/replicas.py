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
    """A stand-in never finishes, so its pod stays, to be probed like any other."""

    def __init__(self, component: Component) -> None:
        super().__init__(component, kinds.JOB)

    async def reconcile(self, owner: Obj, children: list[Obj]) -> dict[str, Any]:
        spec = owner["spec"]
        phases = Counter(core.status(pod)["phase"] for pod in children)
        succeeded, active = phases["Succeeded"], [pod for pod in children if not pods.has_finished(pod)]
        restarts = sum(one["restartCount"] for pod in active for one in core.status(pod).get("containerStatuses", ()))
        failed = core.holds(owner, "Failed") or phases["Failed"] + restarts > spec.get("backoffLimit", 6)
        left = (
            spec["completions"] - succeeded
            if "completions" in spec
            else len(active)
            if succeeded
            else spec["parallelism"]
        )
        await _keep(
            self.component,
            owner,
            active,
            0 if spec.get("suspend") or failed else max(0, min(spec["parallelism"], left)),
        )
        if failed or (left <= 0 and succeeded):
            owner = core.with_condition(owner, "Failed" if failed else "Complete", True)
        counts = {
            "active": len(active),
            "ready": count_ready(active),
            "succeeded": succeeded,
            "failed": phases["Failed"],
        }
        return core.status(owner) | counts
