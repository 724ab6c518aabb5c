"""Deleting what has lost its reason to exist: its owner, its namespace or its node."""

from netlab.client.component import Component
from netlab.controllers.workload import owner_uids
from netlab.objects import core, kinds, pods
from netlab.objects.core import Key, Obj
from netlab.objects.kinds import Kind

_NAMESPACED = [kind for kind in kinds.ALL.values() if kind.namespaced and kind is not kinds.EVENT]


class Orphans:
    def __init__(self, component: Component) -> None:
        self._component = component
        self._queue = component.queue(self._reconcile)
        self._owned = [component.informer(kind).index(owner_uids) for kind in _NAMESPACED]
        for kind in _NAMESPACED:
            component.informer(kind).on_change(self._changed)

    def _changed(self, old: Obj | None, new: Obj | None) -> None:
        suspects = [new] if new and owner_uids(new) and (not old or owner_uids(old) != owner_uids(new)) else []
        if old and (not new or core.uid(new) != core.uid(old)):
            suspects += [child for index in self._owned for child in index[core.uid(old)]]
        for obj in suspects:
            self._queue.add((kinds.of(obj), core.key(obj)))

    async def _reconcile(self, item: tuple[Kind, Key]) -> None:
        obj = self._component.informer(item[0]).get(item[1])
        references = obj["metadata"].get("ownerReferences") if obj else None
        if obj and references and not any(self._exists(core.namespace(obj), one) for one in references):
            await self._component.delete(obj)

    def _exists(self, namespace: str, reference: Obj) -> bool:
        owner = self._component.informer(kinds.ALL[reference["kind"]]).get((namespace, reference["name"]))
        return bool(owner and core.uid(owner) == reference["uid"])


class Namespaces:
    def __init__(self, component: Component) -> None:
        self._component = component
        self._namespaces = component.informer(kinds.NAMESPACE)
        self._queue = component.queue(self._reconcile)
        self._namespaces.on_either(lambda namespace: self._check(core.name(namespace)))
        for kind in _NAMESPACED:
            component.informer(kind).on_either(lambda obj: self._check(core.namespace(obj)))

    def _check(self, name: str) -> None:
        if (namespace := self._namespaces.get(("", name))) and core.is_terminating(namespace):
            self._queue.add(name)

    async def _reconcile(self, name: str) -> None:
        namespace = self._namespaces.get(("", name))
        if not namespace or not core.is_terminating(namespace):
            return
        # Pods go first: they must not outlive the policies that protect them.
        for group in ([kinds.POD], _NAMESPACED):
            left = [
                obj for kind in group for obj in self._component.informer(kind).all() if core.namespace(obj) == name
            ]
            for obj in left:
                await self._component.delete(obj)
            if left:
                return
        await self._component.delete(namespace, now=True)


class StrandedPods:
    """Pods of a node that is gone. One that names a node which never existed just stays Pending."""

    def __init__(self, component: Component) -> None:
        self._component = component
        self._nodes = component.informer(kinds.NODE)
        self._pods = component.informer(kinds.POD)
        wake = component.trigger(self._reconcile, kinds.NODE)
        self._pods.on_change(lambda _, pod: wake() if pod and self._is_stranded(pod) else None)

    def _is_stranded(self, pod: Obj) -> bool:
        node = self._nodes.get(("", pods.node(pod)))
        if not node:
            return bool(pods.address(pod) or core.is_terminating(pod))
        # A node that moves to another segment is a new machine with the old name.
        return core.status(pod).get("hostIP") not in (None, node["status"]["addresses"][0]["address"])

    async def _reconcile(self) -> None:
        for pod in list(filter(self._is_stranded, self._pods.all())):
            await self._component.delete(pod, now=True)
