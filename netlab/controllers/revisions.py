"""ControllerRevisions: the earlier templates of a StatefulSet or a DaemonSet, for `kubectl rollout undo`."""

from netlab.client.component import Component
from netlab.controllers.workload import template_hash
from netlab.objects import core, kinds
from netlab.objects.core import Obj

LABEL = "controller-revision-hash"


class History:
    def __init__(self, component: Component) -> None:
        self._component = component
        self._owned = component.informer(kinds.REVISION).index(core.owner_uids)

    def template(self, owner: Obj, revision: str) -> Obj:
        """The current one, if that revision is not kept."""
        found = (one["data"] for one in self._owned[core.uid(owner)] if core.name(one) == revision)
        template: Obj = next(found, owner)["spec"]["template"]
        return template

    async def record(self, owner: Obj) -> str:
        """Returns the hash of its template."""
        template = owner["spec"]["template"]
        digest, known = template_hash(template), sorted(self._owned[core.uid(owner)], key=lambda one: one["revision"])
        current = next((one for one in known if core.name(one) == name(owner, digest)), None)
        following = known[-1]["revision"] + 1 if known else 1
        if not current:
            metadata = {"labels": core.labels(template) | {LABEL: digest}, "ownerReferences": [core.reference(owner)]}
            data = {"spec": {"template": template | {"$patch": "replace"}}}
            await self._component.create(
                kinds.REVISION.new(
                    name(owner, digest), core.namespace(owner), metadata=metadata, data=data, revision=following
                )
            )
        elif current is not known[-1]:
            await self._component.update(current, current | {"revision": following})
        spare = [
            one for one in known if one is not current and core.name(one) != core.status(owner).get("currentRevision")
        ]
        for one in spare[: max(0, len(spare) - owner["spec"]["revisionHistoryLimit"])]:
            await self._component.delete(one)
        return digest


def name(owner: Obj, digest: str) -> str:
    return f"{core.name(owner)[:52]}-{digest}"
