"""The columns that `get` prints for each kind. Those whose heading starts with + are for `-o wide`."""

import time
from collections.abc import Callable
from datetime import datetime

from netlab.objects import core, kinds, pods, selectors, services
from netlab.objects.core import Obj

Column = Callable[[Obj], object]


def age(obj: Obj) -> str:
    seconds = max(0, int(time.time() - datetime.fromisoformat(obj["metadata"]["creationTimestamp"]).timestamp()))
    for size, unit in ((86400, "d"), (3600, "h"), (60, "m")):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def labels(found: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(found.items()))


def _status(field: str) -> Column:
    return lambda obj: core.status(obj).get(field, 0)


def _phase(obj: Obj) -> object:
    states = (state for one in core.status(obj).get("containerStatuses", ()) for state in one["state"].values())
    reason = next((state["reason"] for state in states if "reason" in state), core.status(obj)["phase"])
    return "Terminating" if core.is_terminating(obj) else reason


def _containers_ready(pod: Obj) -> str:
    ready = sum(one["ready"] for one in core.status(pod).get("containerStatuses", ()))
    return f"{ready}/{len(pod['spec'].get('containers', ()))}"


def _replicas_ready(obj: Obj) -> str:
    return f"{core.status(obj).get('readyReplicas', 0)}/{obj['spec']['replicas']}"


def _service_ports(service: Obj) -> str:
    return ",".join(
        f"{port['port']}{':' + str(port['nodePort']) if 'nodePort' in port else ''}/{port['protocol']}"
        for port in service["spec"]["ports"]
    )


def _external_addresses(service: Obj) -> str:
    spec = service["spec"]
    return (
        ",".join(services.external_addresses(service))
        or spec.get("externalName")
        or "<pending>" * (spec["type"] == "LoadBalancer")
    )


def _fault(fault: Obj) -> str:
    from netlab.objects import faults

    return faults.to_text(fault["spec"])


_REPLICA_SET: dict[str, Column] = {
    "DESIRED": lambda obj: obj["spec"]["replicas"],
    "CURRENT": _status("replicas"),
    "READY": _status("readyReplicas"),
}
COLUMNS: dict[kinds.Kind, dict[str, Column]] = {
    kinds.POD: {
        "READY": _containers_ready,
        "STATUS": _phase,
        "RESTARTS": lambda pod: sum(one["restartCount"] for one in core.status(pod).get("containerStatuses", ())),
        "AGE": age,
        "+IP": pods.address,
        "+NODE": pods.node,
    },
    kinds.SERVICE: {
        "TYPE": lambda service: service["spec"]["type"],
        "CLUSTER-IP": lambda service: service["spec"].get("clusterIP"),
        "EXTERNAL-IP": _external_addresses,
        "PORT(S)": _service_ports,
        "AGE": age,
        "+SELECTOR": lambda service: labels(service["spec"].get("selector", {})),
    },
    kinds.ENDPOINT_SLICE: {
        "ADDRESSTYPE": lambda one: one["addressType"],
        "PORTS": lambda one: ",".join(str(port.get("port", "*")) for port in one["ports"]),
        "ENDPOINTS": lambda one: ",".join(
            address for endpoint in one["endpoints"] for address in endpoint.get("addresses", ())
        ),
    },
    kinds.DEPLOYMENT: {
        "READY": _replicas_ready,
        "UP-TO-DATE": _status("updatedReplicas"),
        "AVAILABLE": _status("availableReplicas"),
    },
    kinds.REPLICA_SET: _REPLICA_SET,
    kinds.REPLICATION_CONTROLLER: _REPLICA_SET,
    kinds.STATEFUL_SET: {"READY": _replicas_ready},
    kinds.DAEMON_SET: {
        "DESIRED": _status("desiredNumberScheduled"),
        "CURRENT": _status("currentNumberScheduled"),
        "READY": _status("numberReady"),
    },
    kinds.JOB: {"ACTIVE": _status("active"), "SUCCEEDED": _status("succeeded"), "FAILED": _status("failed")},
    kinds.GATEWAY: {
        "CLASS": lambda gateway: gateway["spec"].get("gatewayClassName"),
        "ADDRESS": lambda gateway: ",".join(one["value"] for one in core.status(gateway).get("addresses", ())),
        "PROGRAMMED": lambda gateway: core.holds(gateway, "Programmed"),
    },
    kinds.HTTP_ROUTE: {"HOSTNAMES": lambda route: ",".join(route.get("spec", {}).get("hostnames", ()))},
    kinds.INGRESS: {
        "HOSTS": lambda ingress: ",".join(rule.get("host", "*") for rule in ingress.get("spec", {}).get("rules", ())),
        "ADDRESS": lambda ingress: ",".join(
            one["ip"] for one in core.status(ingress).get("loadBalancer", {}).get("ingress", ())
        ),
    },
    kinds.NAMESPACE: {"STATUS": _phase},
    kinds.NODE: {
        "STATUS": lambda node: "Ready" if core.holds(node, "Ready") else "NotReady",
        "INTERNAL-IP": lambda node: node["status"]["addresses"][0]["address"],
        "POD-CIDR": lambda node: node["spec"]["podCIDR"],
        "AGE": age,
        "+SEGMENT": lambda node: core.labels(node).get("topology.kubernetes.io/zone"),
    },
    kinds.NETWORK_POLICY: {
        "POD-SELECTOR": lambda policy: selectors.to_text(selectors.from_spec(policy["spec"]["podSelector"])),
        "AGE": age,
        "+TYPES": lambda policy: ",".join(policy["spec"]["policyTypes"]),
    },
    kinds.IDENTITY: {"LABELS": lambda identity: labels(identity["spec"]["labels"])},
    kinds.FAULT: {"TARGET": lambda fault: fault["spec"]["target"], "EFFECT": _fault},
    kinds.EXPECTATION: {"CHECKS": lambda one: len(one["spec"]["checks"])},
}
