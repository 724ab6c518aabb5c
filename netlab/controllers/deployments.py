"""Deployments: one ReplicaSet for the current template. A changed template replaces all pods at once."""

from typing import Any

from netlab.client.component import Component
from netlab.controllers.workload import HASH_LABEL, Owner, template_hash
from netlab.objects import core, kinds
from netlab.objects.core import Obj


def _new_replica_set(deployment: Obj) -> Obj:
    spec = deployment["spec"]
    digest = template_hash(deployment)
    template = core.with_metadata(spec["template"], labels=core.labels(spec["template"]) | {HASH_LABEL: digest})
    selector = spec["selector"] | {"matchLabels": spec["selector"].get("matchLabels", {}) | {HASH_LABEL: digest}}
    return kinds.REPLICA_SET.new(
        f"{core.name(deployment)[:242]}-{digest}",
        core.namespace(deployment),
        metadata={"labels": core.labels(template), "ownerReferences": [core.reference(deployment)]},
        spec={"replicas": spec["replicas"], "selector": selector, "template": template},
    )


class Deployments(Owner):
    def __init__(self, component: Component) -> None:
        super().__init__(component, kinds.DEPLOYMENT, owns=kinds.REPLICA_SET)
        # A namesake left by an earlier Deployment blocks ours until it has been collected.
        component.informer(kinds.REPLICA_SET).on_either(
            lambda one: self.queue.add((core.namespace(one), core.name(one).rpartition("-")[0]))
        )

    async def reconcile(self, owner: Obj, children: list[Obj]) -> dict[str, Any]:
        digest = template_hash(owner)
        current = next((child for child in children if template_hash(child) == digest), None)
        if not current:
            await self.component.create(_new_replica_set(owner))
        for child in children:
            wanted = owner["spec"]["replicas"] if child is current else 0
            await self.component.update(child, core.with_spec(child, replicas=wanted))
        totals = {
            field: sum(core.status(child).get(field, 0) for child in children)
            for field in ("replicas", "readyReplicas", "availableReplicas")
        }
        return totals | {"updatedReplicas": core.status(current or {}).get("replicas", 0)}
