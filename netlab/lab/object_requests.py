"""The daemon's operations on objects."""

import asyncio
import os
from collections.abc import Awaitable
from contextlib import closing
from ipaddress import IPv4Address
from typing import Any, TypeVar

from netlab.apiserver import apply as applying
from netlab.client.interface import version
from netlab.errors import Denied, Invalid, NetlabError, NotFound
from netlab.fabric import damage
from netlab.lab import report
from netlab.lab.caller import Caller, Operation
from netlab.lab.cluster import Cluster
from netlab.objects import core, kinds, pods, selectors, targets
from netlab.objects.core import Obj
from netlab.objects.review import Requester

_PROGRESS_SECONDS = 0.2
_LEARN_SECONDS = 4
T = TypeVar("T")


async def _reporting(cluster: Cluster, caller: Caller, work: Awaitable[T]) -> T:
    task = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([task], timeout=_PROGRESS_SECONDS))[0]:
            if cluster.api.topology_object():
                now = report.summary(cluster.api)
                await caller.send({"progress": f"{now['nodes']} nodes, {now['ready']} of {now['pods']} pods ready"})
        return task.result()
    finally:
        task.cancel()


async def _within(timeout: float, work: Awaitable[T]) -> T:
    try:
        return await asyncio.wait_for(work, timeout or None)
    except TimeoutError:
        raise NetlabError(
            f"timed out after {timeout:g} s, with the lab still starting or its API server silent"
        ) from None


async def wait(cluster: Cluster, caller: Caller, timeout: float) -> dict[str, Any]:
    warnings = await _reporting(cluster, caller, cluster.settle(timeout))
    return {"summary": report.summary(cluster.api), "warnings": warnings + report.warnings(cluster.api)}


async def _check_delays(cluster: Cluster, objects: list[Obj]) -> None:
    delayed = [at for at, obj in enumerate(objects) if kinds.of(obj) is kinds.FAULT and "delay" in obj["spec"]]
    if delayed and not await damage.has_netem(cluster.machine.namespaces):
        message = "needs the netem queueing discipline (CONFIG_NET_SCH_NETEM), which this kernel lacks"
        raise applying.Rejected(delayed[0], Invalid(("spec", "delay"), message))


async def apply(cluster: Cluster, caller: Caller, objects: list[Obj], timeout: float) -> dict[str, Any]:
    cluster.require_api(*map(kinds.of, objects))
    try:
        await _check_delays(cluster, objects)
        if not cluster.api.topology_object():
            cluster.choose_plane(next((obj for obj in objects if kinds.of(obj) is kinds.TOPOLOGY), None))
        applied = await _reporting(cluster, caller, _within(timeout, cluster.plane.apply(objects, cluster.start)))
    except applying.Rejected as refusal:
        problem = refusal.problem
        details = {"path": problem.path, "message": problem.message, "denied": isinstance(problem, Denied)}
        return {"rejected": {"position": refusal.position, **details}}
    settled = await wait(cluster, caller, timeout)
    return settled | {"outcomes": applied.outcomes, "warnings": applied.warnings + settled["warnings"]}


async def list_kinds(cluster: Cluster, _: Caller) -> list[kinds.Kind]:
    return cluster.api.kinds()


def _kind(cluster: Cluster, kind: str) -> kinds.Kind:
    found = kinds.ALL.get(kind) or next((one for one in cluster.api.kinds() if one.id == kind), None)
    if not found:
        raise NotFound(f"the lab has no kind {kind}")
    cluster.require_api(found)
    return found


async def get(
    cluster: Cluster,
    _: Caller,
    kind: str,
    namespace: str | None = None,
    names: list[str] | None = None,
    selector: str = "",
) -> list[Obj]:
    """No namespace means all. Events come in the order in which they happened."""
    which = _kind(cluster, kind)
    within = namespace if which.namespaced else ""
    if names:
        return [cluster.api.get(which, (within or "", name)) for name in names]
    wanted = selectors.from_text(selector)
    found = [obj for obj in cluster.api.find(which.id, within) if selectors.matches(wanted, core.labels(obj))]
    return sorted(found, key=version if which is kinds.EVENT else core.key)


async def watch(
    cluster: Cluster, caller: Caller, kind: str, namespace: str | None, names: list[str], selector: str
) -> None:
    """Replies with what there is, and then with each batch of changes."""
    which, wanted = _kind(cluster, kind), selectors.from_text(selector)
    within = namespace if which.namespaced else None
    found = await get(cluster, caller, kind, namespace, names, selector)
    with closing(cluster.api.store.watch(which, cluster.api.store.revision)) as changes:
        while True:
            await caller.send({"objects": found})
            found = [
                obj
                for obj, deleted, _ in await changes.next()
                if within in (None, core.namespace(obj))
                and core.name(obj) in (names or [core.name(obj)])
                and selectors.matches(wanted, core.labels(obj))
                and not (deleted and which is kinds.EVENT)
            ]


async def delete(
    cluster: Cluster, caller: Caller, objects: list[Obj], timeout: float, ignore_missing: bool = False
) -> dict[str, Any]:
    """Policies go last, once the pods that they protect have gone."""
    api, present, by = cluster.api, [], Requester()
    defined = {kind.id: kind for kind in api.kinds()}
    for obj in objects:
        if not (kind := defined.get(kinds.of(obj).id)):
            continue  # it was skipped when it was applied
        cluster.require_api(kind)
        try:
            present.append(api.get(kind, core.key(kind.adopt(obj))))
        except NotFound:
            if not ignore_missing:
                raise
        if kind in (kinds.IDENTITY, kinds.RESOLVED_NAME):
            raise NetlabError(f"the lab makes each {kind.name} itself; change the pods or the policies instead")
    policies = [obj for obj in present if kinds.of(obj) in kinds.POLICIES]
    for group in ([obj for obj in present if kinds.of(obj) not in kinds.POLICIES], policies):
        if group is policies and policies:
            await cluster.plane.settle(timeout)
        await _within(timeout, cluster.plane.delete(group, by))
    answer = await wait(cluster, caller, timeout)
    deleted = [[kinds.of(obj).id, *core.key(obj)] for obj in present]
    held = (obj for name in deleted for obj in api.find(*name) if core.finalizers(obj))
    by.warnings += (
        f"{core.title(obj)} stays until its finalizers go: {', '.join(core.finalizers(obj))}" for obj in held
    )
    return answer | {"deleted": deleted, "warnings": by.warnings + answer["warnings"]}


async def scale(cluster: Cluster, caller: Caller, objects: list[Obj], replicas: int, timeout: float) -> dict[str, Any]:
    cluster.require_api(*map(kinds.of, objects))
    await cluster.plane.put(
        [core.with_spec(cluster.api.get(kinds.of(obj), core.key(obj)), replicas=replicas) for obj in objects]
    )
    return await wait(cluster, caller, timeout)


async def mark_unready(
    cluster: Cluster, caller: Caller, target: str, namespace: str, unready: bool, timeout: float
) -> dict[str, Any]:
    cluster.require_api(kinds.POD)
    found = targets.find_objects(cluster.api, target, namespace)
    if not found or kinds.of(found[0]) is not kinds.POD:
        raise NetlabError(f"{target} is not a pod or a workload")

    def marked(pod: Obj) -> Obj:
        others = {key: text for key, text in core.annotations(pod).items() if key != pods.UNREADY}
        return core.with_metadata(pod, annotations=others | ({pods.UNREADY: "true"} if unready else {}))

    await cluster.plane.put(list(map(marked, found)))
    return await wait(cluster, caller, timeout) | {"pods": sorted(map(core.key, found))}


async def learn_name(cluster: Cluster, _: Caller, name: str, addresses: list[str]) -> None:
    """For the DNS proxy, which holds the answer back until this returns.

    Addresses add up: a client may still be using those of an earlier answer.
    """
    await cluster.started()
    lab, name = cluster.api.topology(), name.lower().removesuffix(".")
    outside = {
        one
        for one in addresses
        if IPv4Address(one) not in lab.pod_network and IPv4Address(one) not in lab.service_network
    }
    async with cluster.learning:
        old = next(
            iter(cluster.api.find(kinds.RESOLVED_NAME.id, "", name)),
            kinds.RESOLVED_NAME.new(name, spec={"addresses": []}),
        )
        if not outside <= set(old["spec"]["addresses"]):
            await cluster.plane.put([core.with_spec(old, addresses=sorted(outside.union(old["spec"]["addresses"])))])
        await cluster.manager.settle(_LEARN_SECONDS, ("datapath", "replica"))


async def join(
    cluster: Cluster, caller: Caller, trusted: str, identity: str, nodes: int, timeout: float
) -> dict[str, Any]:
    from netlab.lab.joined import Joined

    assert isinstance(cluster.plane, Joined)
    await _within(timeout, cluster.plane.enrol(trusted, identity, nodes))
    await _reporting(cluster, caller, _within(timeout, cluster.start()))
    return await wait(cluster, caller, timeout) | {"machine": cluster.api.topology().here}


async def leave(cluster: Cluster, _: Caller) -> None:
    from netlab.lab.joined import Joined

    if isinstance(cluster.plane, Joined) and cluster.api.topology_object():
        await _within(_LEARN_SECONDS, cluster.plane.leave())


async def status(cluster: Cluster, _: Caller) -> dict[str, Any]:
    await cluster.started()
    observer = cluster.observer
    observer.catch_up()
    return {
        "pid": os.getpid(),
        **report.summary(cluster.api),
        "flows": {"seen": observer.log.latest, "evicted": observer.log.evicted, "lost": observer.lost},
        "warnings": cluster.manager.failures() + report.warnings(cluster.api),
    }


async def kubeconfig(cluster: Cluster, _: Caller) -> Obj:
    await cluster.started()
    return await cluster.plane.kubeconfig()


async def borrow_pod_mtu(cluster: Cluster, caller: Caller, mtu: int, timeout: float) -> None:
    """Until the caller hangs up, however that comes about."""

    def set_to(value: int | None) -> int | None:
        topology = cluster.api.topology_object() or {}
        spec = dict(topology.get("spec", {}))
        was: int | None = spec.pop("podMTU", None)
        cluster.api.update({**topology, "spec": spec | ({} if value is None else {"podMTU": value})})
        return was

    before = set_to(mtu)
    try:
        await cluster.settle(timeout)
        await caller.send({"ready": True})
        await asyncio.Event().wait()
    finally:
        set_to(before)


_READS = (get, kubeconfig, list_kinds, status, wait, watch)
_WRITES = (apply, borrow_pod_mtu, delete, join, learn_name, leave, mark_unready, scale)
OPERATIONS: dict[str, Operation] = {one.__name__: one for one in (*_READS, *_WRITES)}
