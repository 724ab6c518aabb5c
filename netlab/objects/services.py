"""Facts about Services and their EndpointSlices."""

from typing import NamedTuple

from netlab.objects import core
from netlab.objects.core import Key, Obj

SERVICE_NAME = "kubernetes.io/service-name"


class Backend(NamedTuple):
    address: str
    port: int
    node: str


def cluster_ip(service: Obj) -> str:
    """Empty for a headless or ExternalName Service."""
    address: str = service["spec"].get("clusterIP", "None")
    return "" if address == "None" else address


def served_by(endpoint_slice: Obj) -> Key:
    return core.namespace(endpoint_slice), core.labels(endpoint_slice).get(SERVICE_NAME, "")


def slice_terms(endpoint_slice: Obj) -> list[Key]:
    return [served_by(endpoint_slice)] if endpoint_slice["addressType"] == "IPv4" else []


def backends(port: Obj, slices: list[Obj]) -> list[Backend]:
    """The ready ones for one port of a Service; failing those, the ones that still serve as they end."""
    ready, ending = set(), set()
    for one in slices:
        for offered in one["ports"]:
            if "port" not in offered or any(offered.get(f, "") != port.get(f, "") for f in ("name", "protocol")):
                continue
            for endpoint in one["endpoints"]:
                backend = Backend(endpoint["addresses"][0], offered["port"], endpoint.get("nodeName", ""))
                state = endpoint.get("conditions", {})
                if state.get("ready", True):
                    ready.add(backend)
                elif state.get("serving", True) and state.get("terminating"):
                    ending.add(backend)
    return sorted(ready or ending)
