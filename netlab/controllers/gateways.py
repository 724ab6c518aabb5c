"""Gateways and Ingresses. Each Gateway gets a proxy pod, a LoadBalancer Service and a ConfigMap of routes.

All Ingresses share one such proxy. netlab serves every class, whichever controller it names.
"""

import json
from collections import Counter, defaultdict
from typing import Any

from netlab.client.component import Component
from netlab.controllers import routes
from netlab.controllers.routes import Refusal
from netlab.objects import core, kinds, services, system
from netlab.objects.core import Key, Obj
from netlab.objects.topology import Topology

_CONTROLLER = "netlab.local/gateway"
_OWN = (kinds.GATEWAY_CLASS, kinds.GATEWAY, kinds.HTTP_ROUTE, kinds.INGRESS, kinds.REFERENCE_GRANT)
_MADE = (kinds.CONFIG_MAP, kinds.DEPLOYMENT, kinds.SERVICE)
_NO_PARENT = Refusal("NoMatchingParent", "its Gateway has no such HTTP listener")


def _conditions(obj: Obj, **outcomes: Refusal | None) -> list[Obj]:
    common = {
        "observedGeneration": obj["metadata"]["generation"],
        "lastTransitionTime": obj["metadata"]["creationTimestamp"],
    }
    return [
        {"type": kind, "status": str(not refusal), **(refusal or Refusal(kind, ""))._asdict(), **common}
        for kind, refusal in outcomes.items()
    ]


def _http_listeners(gateway: Obj) -> list[Obj]:
    return [one for one in gateway["spec"]["listeners"] if one["protocol"] == "HTTP"]


def _made_for_gateways(obj: Obj) -> list[bool]:
    return [True] if core.labels(obj).get(system.LABEL) == "gateway" else []


class Gateways:
    def __init__(self, component: Component) -> None:
        self._component = component
        self._slices = component.informer(kinds.ENDPOINT_SLICE).index(services.slice_terms)
        self._made = {kind: component.informer(kind).index(_made_for_gateways) for kind in _MADE}
        component.trigger(self._reconcile, *_OWN, *_MADE, kinds.ENDPOINT_SLICE, kinds.NAMESPACE)

    def _all(self, kind: kinds.Kind) -> list[Obj]:
        """Of two routes that match alike, the older wins."""
        return sorted(
            self._component.informer(kind).all(), key=lambda obj: (obj["metadata"]["creationTimestamp"], core.key(obj))
        )

    def _locate(self, key: Key, wanted: int | str) -> list[tuple[str, int]] | None:
        service = self._component.informer(kinds.SERVICE).get(key)
        for port in service["spec"]["ports"] if service else ():
            if service and wanted in (port["port"], port.get("name")) and port["protocol"] == "TCP":
                if address := services.cluster_ip(service):
                    return [(address, port["port"])]
                return [one[:2] for one in services.backends(port, self._slices[key])[0]]
        return None

    async def _set_status(self, obj: Obj, **fields: Any) -> None:
        await self._component.update_status(obj, core.with_status(obj, **fields))

    async def _reconcile(self) -> None:
        for one in self._all(kinds.GATEWAY_CLASS):
            await self._set_status(one, conditions=_conditions(one, Accepted=None))
        tables: dict[Key, list[Obj]] = defaultdict(list)
        attached: Counter[tuple[Key, str]] = Counter()
        for route in self._all(kinds.HTTP_ROUTE):
            await self._attach(route, tables, attached)
        wanted: list[Obj] = []
        lab = self._component.topology()
        for gateway in self._all(kinds.GATEWAY):
            if ports := sorted({one["port"] for one in _http_listeners(gateway)}):
                labels = {"gateway.networking.k8s.io/gateway-name": core.name(gateway)}
                wanted += _proxy(system.gateway_key(gateway), labels, ports, tables[core.key(gateway)], lab)
            await self._report(gateway, attached)
        if ingresses := self._all(kinds.INGRESS):
            table = [route for one in ingresses for route in routes.of_ingress(one, self._locate)]
            wanted += _proxy(system.INGRESS, {"app.kubernetes.io/name": system.INGRESS[1]}, [80], table, lab)
        for one in ingresses:
            await self._set_status(one, loadBalancer={"ingress": [{"ip": address} for address in self._addresses(one)]})
        await self._keep(wanted)

    async def _attach(self, route: Obj, tables: dict[Key, list[Obj]], attached: Counter[tuple[Key, str]]) -> None:
        found, unresolved = routes.of_http_route(route, self._locate, self._all(kinds.REFERENCE_GRANT))
        parents = []
        for parent in route.get("spec", {}).get("parentRefs", ()):
            key = parent.get("namespace", core.namespace(route)), parent["name"]
            listeners, refusal = self._listeners(route, parent, key)
            for listener in listeners:
                attached[key, listener["name"]] += 1
                hosts = routes.shared_hosts(listener, route)
                tables[key] += [one | {"port": listener["port"], "host": host} for host in hosts for one in found]
            conditions = _conditions(route, Accepted=refusal, ResolvedRefs=unresolved)
            parents.append({"parentRef": parent, "controllerName": _CONTROLLER, "conditions": conditions})
        await self._set_status(route, parents=parents)

    def _listeners(self, route: Obj, parent: Obj, key: Key) -> tuple[list[Obj], Refusal | None]:
        gateway = (
            self._component.informer(kinds.GATEWAY).get(key) if parent.get("kind", "Gateway") == "Gateway" else None
        )
        namespace = self._component.informer(kinds.NAMESPACE).get(("", core.namespace(route)))
        if not gateway or not namespace:
            return [], _NO_PARENT._replace(message=f"there is no Gateway {'/'.join(key)}")
        named = [
            one
            for one in _http_listeners(gateway)
            if parent.get("sectionName", one["name"]) == one["name"] and parent.get("port", one["port"]) == one["port"]
        ]
        allowed = [one for one in named if routes.admits(one, gateway, namespace)]
        matching = [one for one in allowed if routes.shared_hosts(one, route)]
        if not allowed:
            return [], Refusal(
                "NotAllowedByListeners", "its Gateway takes no routes from this namespace"
            ) if named else _NO_PARENT
        if not matching:
            return [], Refusal("NoMatchingListenerHostname", "its Gateway listens for none of its hostnames")
        refusal = routes.unsupported(route)
        return [] if refusal else matching, refusal

    def _addresses(self, obj: Obj) -> list[str]:
        service = self._component.informer(kinds.SERVICE).get(system.gateway_key(obj))
        return services.external_addresses(service) if service and system.is_ours(service) else []

    async def _report(self, gateway: Obj, attached: Counter[tuple[Key, str]]) -> None:
        proxy = self._component.informer(kinds.DEPLOYMENT).get(system.gateway_key(gateway))
        serving = self._addresses(gateway) and core.status(proxy or {}).get("readyReplicas")
        invalid = None if _http_listeners(gateway) else Refusal("ListenersNotValid", "it has no HTTP listener")
        pending = None if serving else Refusal("Pending", "its proxy is not ready, or has no address")
        listeners = []
        for one in gateway["spec"]["listeners"]:
            refusal = (
                None
                if one["protocol"] == "HTTP"
                else Refusal("UnsupportedProtocol", f"listener {one['name']} is {one['protocol']}; netlab serves HTTP")
            )
            listeners.append(
                {
                    "name": one["name"],
                    "attachedRoutes": attached[core.key(gateway), one["name"]],
                    "supportedKinds": []
                    if refusal
                    else [{"group": kinds.HTTP_ROUTE.group, "kind": kinds.HTTP_ROUTE.name}],
                    "conditions": _conditions(
                        gateway, Accepted=refusal, Programmed=refusal or pending, ResolvedRefs=None
                    ),
                }
            )
        addresses = [{"type": "IPAddress", "value": address} for address in self._addresses(gateway)]
        conditions = _conditions(gateway, Accepted=invalid, Programmed=invalid or pending)
        await self._set_status(gateway, addresses=addresses, listeners=listeners, conditions=conditions)

    async def _keep(self, wanted: list[Obj]) -> None:
        have = {(kind, core.key(obj)): obj for kind, index in self._made.items() for obj in index[True]}
        for obj in wanted:
            old = have.pop((kinds.of(obj), core.key(obj)), None)
            if not old:
                await self._component.create(obj)
            elif kinds.of(obj) is kinds.CONFIG_MAP:
                await self._component.update(old, {**old, "data": obj["data"]})
            elif kinds.of(obj) is kinds.SERVICE and [one["port"] for one in old["spec"]["ports"]] != [
                one["port"] for one in obj["spec"]["ports"]
            ]:
                await self._component.update(old, core.with_spec(old, ports=obj["spec"]["ports"]))
        for stale in have.values():
            await self._component.delete(stale)


def _proxy(key: Key, labels: dict[str, str], ports: list[int], table: list[Obj], lab: Topology) -> list[Obj]:
    namespace, name = key
    labels = labels | {system.LABEL: "gateway"}
    # Local, so that the proxy sees the client's own address and can pass it on.
    spec = {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "selector": labels}
    return [
        kinds.CONFIG_MAP.new(
            name,
            namespace,
            metadata={"labels": labels},
            data={"routes": json.dumps(sorted(table, key=routes.precedence))},
        ),
        system.deployment(key, labels, {"name": "proxy", "image": system.GATEWAY_IMAGE}, lab),
        kinds.SERVICE.new(
            name,
            namespace,
            metadata={"labels": labels},
            spec=spec | {"ports": [{"name": f"http-{port}", "port": port} for port in ports]},
        ),
    ]
