"""Checking Expectations with probes."""

import time
from dataclasses import asdict
from typing import Any

from netlab.errors import NetlabError
from netlab.objects import core, expectations, kinds, services, targets
from netlab.objects.core import Obj
from netlab.objects.targets import Objects, Target
from netlab.observe import probes
from netlab.observe.observer import Observer
from netlab.observe.probes import Probe, Result

# A Service picks a backend at random. With this many tries each, one is missed once in thousands of runs.
_TRIES_PER_BACKEND = 8


def describe(check: Obj) -> str:
    what = expectations.protocol(check) + (f" {check['port']}" if "port" in check else "")
    extras = [
        f"{check[field]:,} {unit}"
        for field, unit in (("size", "bytes with DF"), ("bytes", "bytes each way"))
        if field in check
    ]
    if "http" in check:
        extras.append(f"{check['http'].get('method', 'GET')} {check['http'].get('path', '/')}")
    return f"{check['from']} -> {check['to']} {', '.join([what, *extras])}"


def wanted(check: Obj) -> str:
    words = [check.get("expect", "allowed"), check.get("reason"), check.get("where") and f"at {check['where']}"]
    return f"status {check['status']}" if "status" in check else " ".join(filter(None, words))


def probe_for(check: Obj, source: Target, destination: Target) -> Probe:
    http = check.get("http", {} if "status" in check and "bytes" not in check else None)
    return Probe(
        source,
        destination.seen_from(source),
        expectations.protocol(check),
        check.get("port", 0),
        check.get("size", 0),
        check.get("bytes"),
        http,
    )


def _is_beside_the_point(check: Obj, result: Result) -> bool:
    """A drop that does not show the probe to have been stopped, and so counts only if the check names its reason."""
    answer_lost = result.of_the_answer and not check.keys() & {"bytes", "size"}
    return "reason" not in check and (answer_lost or result.reason == "SERVICE_BACKEND_NOT_FOUND")


def _meets(check: Obj, result: Result, where: list[str]) -> bool:
    if result.verdict != check.get("expect", "allowed") or _is_beside_the_point(check, result):
        return False
    if result.reason == "NO_LISTENER":
        return not check.keys() & {"http", "bytes", "status"}
    return bool(
        check.get("reason", result.reason).upper() == result.reason
        and (not where or result.where in where)
        and check.get("status", result.status) == result.status
    )


def _tries(objects: Objects, destination: Target) -> int:
    if not destination.obj or not destination.is_service:
        return 1
    slices = objects.find(kinds.ENDPOINT_SLICE.name, core.namespace(destination.obj))
    backends = sum(len(one["endpoints"]) for one in slices if services.served_by(one) == core.key(destination.obj))
    return backends * _TRIES_PER_BACKEND if backends > 1 else 1


async def _probe_all(observer: Observer, objects: Objects, check: Obj, namespace: str) -> dict[str, Any]:
    sources, destinations = (targets.resolve_all(objects, check[end], namespace) for end in ("from", "to"))
    pairs = [(source, destination) for source in sources for destination in destinations]
    # No policy stands between a pod and itself, so that pair says nothing unless it is the only one.
    pairs = [pair for pair in pairs if pair[0].name != pair[1].name] or pairs
    where = [one.name for one in targets.resolve_all(objects, check["where"], namespace)] if "where" in check else []
    report: dict[str, Any] = {}
    for source, destination in pairs:
        for _ in range(_tries(objects, destination)):
            result = await probes.send(observer, probe_for(check, source, destination))
            passed = _meets(check, result, where)
            report = {
                "result": "passed" if passed else "failed",
                "from": source.name,
                "to": destination.name,
                **asdict(result),
            }
            if check.get("expect") == result.verdict == "dropped" and _is_beside_the_point(check, result):
                report["explanation"] += f"; such a drop counts only with `reason: {result.reason}`"
            if not passed:
                return report
    return report


async def run(observer: Observer, objects: Objects, expectation: Obj, position: int) -> dict[str, Any]:
    check = expectation["spec"]["checks"][position]
    start = time.monotonic()
    try:
        report = await _probe_all(observer, objects, check, core.namespace(expectation))
    except NetlabError as error:
        report = {"result": "error", "explanation": str(error)}
    head = {
        "expectation": core.path(expectation),
        "position": position,
        "check": describe(check),
        "expected": wanted(check),
    }
    return head | report | {"seconds": round(time.monotonic() - start, 4)}
