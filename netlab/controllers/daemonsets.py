"""DaemonSets: one pod on every node that would take it."""

from typing import Any

from netlab.client.component import Component
from netlab.controllers import placement
from netlab.controllers.workload import Owner, count_ready, is_outdated, new_pod
from netlab.objects import core, kinds, pods
from netlab.objects.core import Obj


class DaemonSets(Owner):
    def __init__(self, component: Component) -> None:
        super().__init__(component, kinds.DAEMON_SET)
        self._nodes = component.informer(kinds.NODE)
        self._nodes.on_change(self._node_changed)

    def _node_changed(self, *_: Obj | None) -> None:
        for owner in self.owners.all():
            self.queue.add(core.key(owner))

    async def reconcile(self, owner: Obj, children: list[Obj]) -> dict[str, Any]:
        spec = owner["spec"]["template"]["spec"]
        wanted = [
            core.name(node)
            for node in self._nodes.all()
            if spec.get("nodeName", core.name(node)) == core.name(node)
            and placement.suits(spec, node)
            and not placement.untolerated(spec, node, "NoSchedule", "NoExecute")
        ]
        covered = set()
        for pod in children:
            if pods.node(pod) not in wanted or pods.node(pod) in covered or is_outdated(pod, owner):
                await self.component.delete(pod)
            covered.add(pods.node(pod))
        for node in wanted:
            if node not in covered:
                await self.component.create(new_pod(owner, nodeName=node))
        ready = count_ready(children)
        return {
            "desiredNumberScheduled": len(wanted),
            "currentNumberScheduled": len(children),
            "numberReady": ready,
            "numberAvailable": ready,
        }
