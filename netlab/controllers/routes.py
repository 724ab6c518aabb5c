"""HTTPRoutes and Ingresses, read into the one list of routes that a gateway serves (servers/gateway.py).

A route has `port`, `host`, `match`, `filters`, and `backends`, each a `weight` and `places` to connect to.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from netlab.objects import core, selectors
from netlab.objects.core import Key, Obj
from netlab.objects.names import covers

_FILTERS = ("RequestHeaderModifier", "ResponseHeaderModifier", "RequestRedirect", "URLRewrite")


class Refusal(NamedTuple):
    reason: str
    message: str


# From a Service and one of its ports, by number or name, to where a proxy connects; None if there is no such port.
Locate = Callable[[Key, int | str], list[tuple[str, int]] | None]


def shared_hosts(listener: Obj, route: Obj) -> list[str]:
    own = listener.get("hostname", "")
    wanted = route.get("spec", {}).get("hostnames") or [""]
    return [host if covers(own, host) else own for host in wanted if covers(own, host) or covers(host, own)]


def admits(listener: Obj, gateway: Obj, namespace: Obj) -> bool:
    scope = listener.get("allowedRoutes", {}).get("namespaces", {})
    if scope.get("from") == "Selector":
        return selectors.matches(selectors.from_spec(scope.get("selector", {})), core.labels(namespace))
    return scope.get("from") == "All" or core.name(namespace) == core.namespace(gateway)


def unsupported(route: Obj) -> Refusal | None:
    for rule in route.get("spec", {}).get("rules", ()):
        if any("filters" in backend for backend in rule.get("backendRefs", ())):
            return Refusal("UnsupportedValue", "netlab has no filters on a backendRef")
        for one in rule.get("filters", ()):
            if one.get("type") not in _FILTERS:
                return Refusal("UnsupportedValue", f"netlab has no {one.get('type')} filter")
    return None


def _is_granted(route: Obj, service: Key, grants: list[Obj]) -> bool:
    return service[0] == core.namespace(route) or any(
        any(
            (one.get("kind"), one.get("namespace")) == ("HTTPRoute", core.namespace(route))
            for one in spec.get("from", ())
        )
        and any(one.get("kind") == "Service" and one.get("name") in (None, service[1]) for one in spec.get("to", ()))
        for spec in (grant.get("spec", {}) for grant in grants if core.namespace(grant) == service[0])
    )


def of_http_route(route: Obj, locate: Locate, grants: list[Obj]) -> tuple[list[Obj], Refusal | None]:
    """Its routes, without port and host; and the first reference that could not be resolved."""
    refusals, found = [], []
    for rule in route.get("spec", {}).get("rules") or [{}]:
        backends = []
        for reference in rule.get("backendRefs", ()):
            service = reference.get("namespace", core.namespace(route)), reference["name"]
            places = None
            if reference.get("kind", "Service") != "Service":
                refusals.append(Refusal("InvalidKind", f"a backend must be a Service, not a {reference['kind']}"))
            elif not _is_granted(route, service, grants):
                refusals.append(
                    Refusal("RefNotPermitted", f"no ReferenceGrant in {service[0]} allows Service {service[1]}")
                )
            elif (places := locate(service, reference.get("port", 0))) is None:
                refusals.append(
                    Refusal("BackendNotFound", f"no Service {'/'.join(service)} has port {reference.get('port')}")
                )
            backends.append({"weight": reference.get("weight", 1), "places": places})
        found += [
            {"match": match, "filters": rule.get("filters", []), "backends": backends}
            for match in rule.get("matches") or [{}]
        ]
    return found, next(iter(refusals), None)


def of_ingress(ingress: Obj, locate: Locate) -> Iterator[Obj]:
    def route(host: str, path: Obj, backend: Obj) -> Obj:
        service = backend.get("service", {})
        port = service.get("port", {}).get("number") or service.get("port", {}).get("name", "")
        places = locate((core.namespace(ingress), service.get("name", "")), port)
        return {
            "port": 80,
            "host": host,
            "match": {"path": path},
            "filters": [],
            "backends": [{"weight": 1, "places": places or []}],
        }

    spec = ingress.get("spec", {})
    for rule in spec.get("rules", ()):
        for one in rule.get("http", {}).get("paths", ()):
            path = {"type": "Exact" if one.get("pathType") == "Exact" else "PathPrefix", "value": one.get("path", "/")}
            yield route(rule.get("host", ""), path, one.get("backend", {})) | {"one_label": True}
    if "defaultBackend" in spec:
        yield route("", {"value": ""}, spec["defaultBackend"])


def precedence(route: Obj) -> tuple[Any, ...]:
    """The Gateway API's order: the lowest comes first."""
    match, host = route["match"], route["host"]
    path = match.get("path", {})
    kind = ("Exact", "RegularExpression", "PathPrefix").index(path.get("type", "PathPrefix"))
    counts = (-len(match.get(field, ())) for field in ("headers", "queryParams"))
    return (
        not host or host.startswith("*"),
        -len(host),
        kind,
        -len(path.get("value", "/")),
        "method" not in match,
        *counts,
    )
