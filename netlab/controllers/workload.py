"""What the controllers that own pods have in common."""

import hashlib
import json
from abc import ABC, abstractmethod
from typing import Any

from netlab.client.component import Component
from netlab.objects import core, kinds, pods
from netlab.objects.core import Key, Obj
from netlab.objects.kinds import Kind

HASH_LABEL = "pod-template-hash"
_REVISION = "netlab.local/template"


def owner_uids(obj: Obj) -> list[str]:
    return [reference["uid"] for reference in obj["metadata"].get("ownerReferences", ())]


class Owner(ABC):
    """Reconciles each object of one kind whenever it, or something it owns, changes."""

    def __init__(self, component: Component, kind: Kind, owns: Kind = kinds.POD) -> None:
        self.component = component
        self.kind = kind
        self.owners = component.informer(kind)
        self.queue = component.queue(self._reconcile)
        self._owned = component.informer(owns).index(owner_uids)
        self.owners.on_either(lambda obj: self.queue.add(core.key(obj)))
        component.informer(owns).on_either(self._child_changed)

    def _child_changed(self, child: Obj) -> None:
        if (reference := core.controller(child)) and reference["kind"] == self.kind.name:
            self.queue.add((core.namespace(child), reference["name"]))

    async def _reconcile(self, key: Key) -> None:
        if owner := self.owners.get(key):
            children = [child for child in self._owned[core.uid(owner)] if not core.is_terminating(child)]
            counts = await self.reconcile(owner, children)
            status = core.with_status(owner, **counts | {"observedGeneration": owner["metadata"]["generation"]})
            await self.component.update_status(owner, status)

    @abstractmethod
    async def reconcile(self, owner: Obj, children: list[Obj]) -> dict[str, Any]:
        """Create and delete children. Returns fields for the owner's status."""


def template_hash(workload: Obj) -> str:
    template = workload["spec"]["template"]
    labels = {key: value for key, value in core.labels(template).items() if key != HASH_LABEL}
    text = json.dumps([labels, core.annotations(template), template["spec"]], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def is_outdated(pod: Obj, owner: Obj) -> bool:
    """Whether it was made from an earlier template. A pod from a dump counts as current."""
    made_from = core.annotations(pod).get(_REVISION)
    replaces = owner["spec"].get("updateStrategy", {}).get("type") != "OnDelete"
    return replaces and made_from not in (None, template_hash(owner))


def new_pod(owner: Obj, name: str = "", labels: dict[str, str] | None = None, **spec: Any) -> Obj:
    template = owner["spec"]["template"]
    metadata = {
        **({"name": name} if name else {"generateName": core.name(owner) + "-"}),
        "namespace": core.namespace(owner),
        "labels": template["metadata"]["labels"] | (labels or {}),
        "annotations": core.annotations(template) | {_REVISION: template_hash(owner)},
        "ownerReferences": [core.reference(owner)],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"] | spec}


def count_ready(children: list[Obj]) -> int:
    return sum(map(pods.is_ready, children))


def replica_counts(children: list[Obj]) -> dict[str, Any]:
    ready = count_ready(children)
    return {"replicas": len(children), "readyReplicas": ready, "availableReplicas": ready}
