"""What the kubelet says of a pod at each stage."""

from netlab.node.ipam import Lease
from netlab.objects import core, pods
from netlab.objects.core import Obj
from netlab.objects.topology import Node

_SANDBOX = "PodReadyToStartContainers"


def without_address(pod: Obj, node: Node) -> Obj:
    message = f"{node.name} has no address left in {node.subnet}"
    return core.with_condition(pod, _SANDBOX, False, "NoAddress", message)


def wired(pod: Obj, node: Node, lease: Lease | None) -> Obj:
    address = lease.address if lease else node.address
    if pods.address(pod) == address:
        return pod
    if lease:
        pod = core.with_annotations(pod, {pods.ENDPOINT: str(lease.endpoint)})
    pod = core.with_status(pod, podIP=address, podIPs=[{"ip": address}], hostIP=node.address, startTime=core.now())
    return core.with_condition(core.with_condition(pod, "PodScheduled", True), _SANDBOX, True)


def running(pod: Obj, problem: str) -> Obj:
    started = {"running": {"startedAt": core.status(pod)["startTime"]}}
    containers = [
        {
            "name": one.get("name", ""),
            "image": one.get("image", ""),
            "imageID": "",
            "ready": True,
            "restartCount": 0,
            "state": started,
        }
        for one in pod["spec"].get("containers", ())
    ]
    pod = core.with_status(pod, phase="Running", containerStatuses=containers)
    if problem or core.condition(pod, pods.LISTENING):
        pod = core.with_condition(pod, pods.LISTENING, not problem, message=problem)
    for kind in ("Initialized", "ContainersReady", "Ready"):
        pod = core.with_condition(pod, kind, True)
    return pod
