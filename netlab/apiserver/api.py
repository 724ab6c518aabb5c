"""The pipeline that every write passes: defaults, checks, allocation, then the store."""

import random
import uuid
from collections.abc import Iterable
from ipaddress import IPv4Address

from netlab.apiserver.allocation import ServiceAllocator
from netlab.apiserver.store import Store
from netlab.client.interface import Watch
from netlab.errors import Conflict, Invalid, NetlabError, NotFound, suggestion
from netlab.objects import core, defaults, kinds, pods, targets, topology, topology_spec, validation
from netlab.objects.core import Key, Obj
from netlab.objects.findings import Findings
from netlab.objects.kinds import Kind

_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_SERVER_OWNED = ("uid", "creationTimestamp", "deletionTimestamp", "generation", "resourceVersion")


class Api:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._services = ServiceAllocator(store)

    def topology_object(self) -> Obj | None:
        return next(iter(self.store.objects(kinds.TOPOLOGY).values()), None)

    def topology(self) -> topology.Topology:
        obj = self.topology_object()
        assert obj, "a lab's first write is its Topology"
        return topology.read(obj)

    def get(self, kind: Kind, key: Key) -> Obj:
        stored = self.store.objects(kind)
        if key not in stored:
            place = f" in namespace {key[0]}" if key[0] else ""
            near = suggestion(key[1], [name for namespace, name in stored if namespace == key[0]])
            raise NotFound(f"no {kind.name} {key[1]!r}{place}{near}")
        return stored[key]

    def find(self, kind: str, namespace: str | None = None, name: str | None = None) -> list[Obj]:
        stored = self.store.objects(kinds.ALL[kind])
        if namespace is not None and name is not None:
            return [stored[namespace, name]] if (namespace, name) in stored else []
        return [obj for key, obj in stored.items() if namespace in (None, key[0]) and name in (None, key[1])]

    def create(self, obj: Obj) -> Obj:
        kind = kinds.of(obj)
        stored = self.store.objects(kind)
        if "name" not in obj["metadata"]:
            obj = core.with_metadata(obj, name=self._free_name(kind, obj))
        if core.key(obj) in stored:
            raise Conflict(f"{core.title(obj)} exists already")
        if kind.namespaced and core.is_terminating(self.get(kinds.NAMESPACE, ("", core.namespace(obj)))):
            raise Conflict(f"namespace {core.namespace(obj)} is being deleted")
        if kind is kinds.POD and len(stored) >= validation.MAX_PODS:
            raise NetlabError(f"a lab holds at most {validation.MAX_PODS:,} pods")
        obj = core.with_metadata(obj, uid=str(uuid.uuid4()), creationTimestamp=core.now(), generation=1)
        first_status = {kinds.POD: {"phase": "Pending"}, kinds.NAMESPACE: {"phase": "Active"}}.get(kind)
        return self.store.put(self._admit(core.with_status(obj, **first_status) if first_status else obj, None))

    def _free_name(self, kind: Kind, obj: Obj) -> str:
        while True:
            name: str = obj["metadata"]["generateName"][:58] + "".join(random.choices(_SUFFIX_LETTERS, k=5))
            if (core.namespace(obj), name) not in self.store.objects(kind):
                return name

    def update(self, obj: Obj) -> Obj:
        old = self._latest(obj)
        new = core.with_metadata(
            obj, **{field: old["metadata"][field] for field in _SERVER_OWNED if field in old["metadata"]}
        )
        new.pop("status", None)
        new = self._admit(new | ({"status": old["status"]} if "status" in old else {}), old)
        if new.get("spec") != old.get("spec"):
            new = core.with_metadata(new, generation=old["metadata"]["generation"] + 1)
        return old if new == old else self.store.put(new)

    def update_status(self, obj: Obj) -> Obj:
        old = self._latest(obj)
        new = {**old, "status": core.status(obj)}
        if core.annotations(obj) != core.annotations(old):
            new = core.with_metadata(new, annotations=core.annotations(obj))
        return old if new == old else self.store.put(new)

    def delete(self, obj: Obj, *, now: bool = False) -> Obj:
        kind = kinds.of(obj)
        old = self.get(kind, core.key(obj))
        if obj["metadata"].get("uid", core.uid(old)) != core.uid(old):
            raise Conflict(f"{core.title(obj)} has been replaced")
        if kinds.is_permanent(obj):
            raise NetlabError(f"{core.title(obj)} lasts as long as the lab")
        if now or not (kind is kinds.NAMESPACE or (kind is kinds.POD and pods.node(old))):
            return self.store.remove(old)
        return (
            old if core.is_terminating(old) else self.store.put(core.with_metadata(old, deletionTimestamp=core.now()))
        )

    def add_named_nodes(self, names: Iterable[str]) -> None:
        old = self.topology_object()
        if old and (new := topology_spec.allocate(old, old, list(names))) != old:
            self.store.put(new)

    def note_resolved(self, name: str, addresses: list[str]) -> None:
        """Addresses add up: a client may still be using those of an earlier answer."""
        name = name.lower().removesuffix(".")
        outside = {
            one
            for one in addresses
            if not any(
                IPv4Address(one) in own for own in (self.topology().pod_network, self.topology().service_network)
            )
        }
        if old := self.store.objects(kinds.RESOLVED_NAME).get(("", name)):
            self.update(core.with_spec(old, addresses=sorted(outside.union(old["spec"]["addresses"]))))
        elif outside:
            self.create(kinds.RESOLVED_NAME.new(name, spec={"addresses": sorted(outside)}))

    def _latest(self, obj: Obj) -> Obj:
        old = self.get(kinds.of(obj), core.key(obj))
        if obj["metadata"].get("resourceVersion") not in (None, old["metadata"]["resourceVersion"]):
            raise Conflict(f"{core.title(obj)} has changed since it was read")
        return old

    def _admit(self, obj: Obj, old: Obj | None) -> Obj:
        obj = defaults.apply(obj)
        findings = Findings()
        validation.check(obj, findings)
        if findings.errors:
            raise findings.errors[0]
        kind = kinds.of(obj)
        if old:
            _check_immutable(kind, old, obj)
        if kind is kinds.SERVICE:
            return self._services.complete(obj, old, self.topology().service_network)
        if kind is kinds.FAULT and "unready" in obj["spec"]:
            namespace, owner, name = targets.pods_meant(obj["spec"]["target"]) or ("", "", "")
            if (namespace, name) not in self.store.objects(kinds.ALL[owner]):
                raise Invalid(("spec", "target"), f"the lab has no {owner} {namespace}/{name}")
        elif kind is kinds.FAULT and (target := obj["spec"]["target"]) not in (known := self.topology().namespaces):
            raise Invalid(("spec", "target"), f"the lab has no {target}{suggestion(target, list(known))}")
        if kind is kinds.TOPOLOGY:
            return topology_spec.allocate(obj, old, [])
        return obj


def _check_immutable(kind: Kind, old: Obj, new: Obj) -> None:
    if kind is kinds.POD:
        fields = ["hostNetwork", *(["nodeName"] if pods.node(old) else [])]
    else:
        fields = ["selector"] if kind in kinds.WORKLOADS else []
    for field in fields:
        if (old["spec"].get(field) or None) != (new["spec"].get(field) or None):
            raise Invalid(("spec", field), f"cannot change; delete the {kind.name} first")


class LocalClient:
    """The Client for components in the same process."""

    def __init__(self, api: Api) -> None:
        self._api = api

    async def get(self, kind: Kind, key: Key) -> Obj:
        return self._api.get(kind, key)

    async def list(self, kind: Kind, node: str | None = None) -> tuple[list[Obj], int]:
        objects = self._api.store.objects(kind).values()
        return [obj for obj in objects if node is None or pods.node(obj) == node], self._api.store.revision

    async def watch(self, kind: Kind, since: int, node: str | None = None) -> Watch:
        return self._api.store.watch(kind, since, node)

    async def create(self, obj: Obj) -> Obj:
        return self._api.create(obj)

    async def update(self, obj: Obj) -> Obj:
        return self._api.update(obj)

    async def update_status(self, obj: Obj) -> Obj:
        return self._api.update_status(obj)

    async def delete(self, obj: Obj, *, now: bool = False) -> Obj:
        return self._api.delete(obj, now=now)
