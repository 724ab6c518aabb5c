"""The fields of the Gateway API's kinds, and checks on them and on Ingresses."""

import re
from typing import Any

from netlab.errors import FieldPath
from netlab.objects import kinds
from netlab.objects.core import Obj
from netlab.objects.findings import Findings
from netlab.objects.names import check_selector
from netlab.objects.schema import Model

_REFERENCE = {"group": str, "kind": str, "namespace": str, "name": str}
_PAIR = {"type": str, "name": str, "value": str}
_HEADERS = {"set": [_PAIR], "add": [_PAIR], "remove": [str]}
_NEW_PATH = {"type": str, "replaceFullPath": str, "replacePrefixMatch": str}
_FILTER = {
    "type": str,
    "requestHeaderModifier": _HEADERS,
    "responseHeaderModifier": _HEADERS,
    "requestRedirect": {"scheme": str, "hostname": str, "port": int, "statusCode": int, "path": _NEW_PATH},
    "urlRewrite": {"hostname": str, "path": _NEW_PATH},
    **dict.fromkeys(("requestMirror", "extensionRef", "cors"), object),
}
_RULE = {
    "name": str,
    "matches": [{"path": {"type": str, "value": str}, "headers": [_PAIR], "queryParams": [_PAIR], "method": str}],
    "filters": [_FILTER],
    "backendRefs": [_REFERENCE | {"port": int, "weight": int, "filters": [_FILTER]}],
    "timeouts": object,
}
_LISTENER = {
    "name": str,
    "hostname": str,
    "port": int,
    "protocol": str,
    "tls": object,
    "allowedRoutes": {
        "namespaces": {"from": str, "selector": Model("meta_v1", "LabelSelector")},
        "kinds": [_REFERENCE],
    },
}
SPECS: dict[kinds.Kind, Any] = {
    kinds.GATEWAY_CLASS: {"controllerName": str, "description": str, "parametersRef": object},
    kinds.GATEWAY: {"gatewayClassName": str, "listeners": [_LISTENER], "addresses": [_PAIR], "infrastructure": object},
    kinds.HTTP_ROUTE: {
        "parentRefs": [_REFERENCE | {"sectionName": str, "port": int}],
        "hostnames": [str],
        "rules": [_RULE],
    },
    kinds.REFERENCE_GRANT: {"from": [_REFERENCE], "to": [_REFERENCE]},
}


def check(obj: Obj, findings: Findings) -> None:
    spec = obj.get("spec", {})
    if kinds.of(obj) is kinds.INGRESS:
        if spec.get("tls"):
            findings.warn(("spec", "tls"), "netlab serves this Ingress over plain HTTP only")
        return
    if kinds.of(obj) is kinds.GATEWAY and not spec.get("listeners"):
        findings.error(("spec", "listeners"), "is required")
    for at, listener in enumerate(spec.get("listeners", ())):
        here = ("spec", "listeners", at)
        _require(here, listener, findings, "name", "port", "protocol")
        findings.within((*here, "port"), listener.get("port"), 1, 65535)
        scope = listener.get("allowedRoutes", {}).get("namespaces", {})
        findings.one_of((*here, "allowedRoutes", "namespaces", "from"), scope.get("from"), "Same", "All", "Selector")
        check_selector((*here, "allowedRoutes", "namespaces", "selector"), scope.get("selector", {}), findings)
    for at, parent in enumerate(spec.get("parentRefs", ())):
        _require(("spec", "parentRefs", at), parent, findings, "name")
    for at, rule in enumerate(spec.get("rules", ())):
        _check_rule(("spec", "rules", at), rule, findings)


def _require(path: FieldPath, found: Obj, findings: Findings, *fields: str) -> None:
    for field in fields:
        if field not in found:
            findings.error((*path, field), "is required")


def _check_rule(path: FieldPath, rule: Obj, findings: Findings) -> None:
    for at, backend in enumerate(rule.get("backendRefs", ())):
        _require((*path, "backendRefs", at), backend, findings, "name")
        findings.within((*path, "backendRefs", at, "weight"), backend.get("weight"), 0, 1_000_000)
    for at, match in enumerate(rule.get("matches", ())):
        here = (*path, "matches", at)
        _check_value((*here, "path"), match.get("path", {}), findings, "PathPrefix")
        for field in ("headers", "queryParams"):
            for number, pair in enumerate(match.get(field, ())):
                _require((*here, field, number), pair, findings, "name", "value")
                _check_value((*here, field, number), pair, findings)
    for at, one in enumerate(rule.get("filters", ())):
        for side in ("requestHeaderModifier", "responseHeaderModifier"):
            for pair in (*one.get(side, {}).get("set", ()), *one.get(side, {}).get("add", ())):
                if not re.fullmatch(
                    r"[-!#$%&'*+.^_`|~0-9A-Za-z]+\0[ -~]*", f"{pair.get('name', '')}\0{pair.get('value', '')}"
                ):
                    findings.error((*path, "filters", at, side), f"{pair.get('name')!r} is not an HTTP header")


def _check_value(path: FieldPath, match: Obj, findings: Findings, *more_types: str) -> None:
    findings.one_of((*path, "type"), match.get("type"), "Exact", "RegularExpression", *more_types)
    if match.get("type") == "RegularExpression":
        from netlab.objects import patterns

        if problem := patterns.problem(match.get("value", "")):
            findings.error((*path, "value"), problem)
