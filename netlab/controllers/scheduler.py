"""Binds each pod to a node: filter, then score."""

from collections import Counter, defaultdict

from netlab.client.component import Component
from netlab.controllers import plugins
from netlab.controllers.plugins import Candidate, Demand, Load
from netlab.objects import core, kinds, pods
from netlab.objects.core import Key, Obj


class Scheduler:
    def __init__(self, component: Component) -> None:
        self._component = component
        self._nodes = component.informer(kinds.NODE)
        self._loads: dict[str, Load] = defaultdict(Load)
        self._bound: dict[str, tuple[str, Demand]] = {}
        self._waiting: dict[Key, Obj] = {}
        self._wake = component.trigger(self._schedule, kinds.NODE)
        component.informer(kinds.POD).on_change(self._pod_changed)

    def _pod_changed(self, old: Obj | None, new: Obj | None) -> None:
        if old and new and pods.node(old) and old["spec"] is new["spec"]:
            return
        if old:
            self._waiting.pop(core.key(old), None)
            self._release(old)
        if new and pods.node(new):
            self._reserve(new, pods.node(new), Demand.of(new))
        elif new:
            self._waiting[core.key(new)] = new
        self._wake()

    def _reserve(self, pod: Obj, node: str, demand: Demand) -> None:
        self._release(pod)
        self._bound[core.uid(pod)] = node, demand
        self._loads[node].add(demand)

    def _release(self, pod: Obj) -> None:
        if bound := self._bound.pop(core.uid(pod), None):
            self._loads[bound[0]].add(bound[1], -1)

    async def _schedule(self) -> None:
        if not self._waiting:
            return
        nodes = [Candidate(node, self._loads[core.name(node)]) for node in self._nodes.all()]
        for pod in list(self._waiting.values()):
            demand = Demand.of(pod)
            objections = [plugins.objections(demand, node) for node in nodes]
            feasible = [node for node, reasons in zip(nodes, objections, strict=True) if not reasons]
            if feasible:
                name = core.name(plugins.best(demand, feasible).node)
                if await self._component.update(pod, core.with_spec(pod, nodeName=name)):
                    self._reserve(pod, name, demand)
            else:
                tally = Counter(reason for reasons in objections for reason in reasons)
                reasons = ", ".join(sorted(f"{count} {reason}" for reason, count in tally.items()))
                message = f"0/{len(nodes)} nodes are available: {reasons}."
                refused = core.with_condition(pod, "PodScheduled", False, "Unschedulable", message)
                await self._component.update_status(pod, refused)
