"""StatefulSets: pods with stable, numbered names."""

from typing import Any

from netlab.client.component import Component
from netlab.controllers.workload import Owner, is_outdated, new_pod, replica_counts
from netlab.objects import core, kinds, pods
from netlab.objects.core import Obj


class StatefulSets(Owner):
    def __init__(self, component: Component) -> None:
        super().__init__(component, kinds.STATEFUL_SET)

    async def reconcile(self, owner: Obj, children: list[Obj]) -> dict[str, Any]:
        spec = owner["spec"]
        first = spec.get("ordinals", {}).get("start", 0)
        wanted = {f"{core.name(owner)}-{ordinal}": ordinal for ordinal in range(first, first + spec["replicas"])}
        present = {core.name(pod): pod for pod in children}
        for name, pod in present.items():
            if name not in wanted or is_outdated(pod, owner):
                await self.component.delete(pod)
        for name, ordinal in wanted.items():
            if name not in present:
                labels = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(ordinal)}
                domain = {"subdomain": spec["serviceName"]} if spec.get("serviceName") else {}
                await self.component.create(new_pod(owner, name, labels, hostname=name, **domain))
            if spec.get("podManagementPolicy") != "Parallel" and not (name in present and pods.is_ready(present[name])):
                break
        return replica_counts(children)
