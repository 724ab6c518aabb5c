"""Whether a pod may run on a node, whatever else runs there."""

from netlab.objects import core, selectors
from netlab.objects.core import Obj


def untolerated(spec: Obj, node: Obj, *effects: str) -> int:
    return sum(
        taint["effect"] in effects and not any(_tolerates(one, taint) for one in spec.get("tolerations", ()))
        for taint in node["spec"].get("taints", ())
    )


def _tolerates(toleration: Obj, taint: Obj) -> bool:
    if toleration.get("effect") not in (None, "", taint["effect"]):
        return False
    if toleration.get("operator") == "Exists":
        return toleration.get("key") in (None, "", taint["key"])
    return bool((toleration.get("key"), toleration.get("value", "")) == (taint["key"], taint.get("value", "")))


def suits(spec: Obj, node: Obj) -> bool:
    """By nodeSelector and required node affinity."""
    if not spec.get("nodeSelector", {}).items() <= core.labels(node).items():
        return False
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    return required is None or any(matches_term(term, node) for term in required.get("nodeSelectorTerms", ()))


def matches_term(term: Obj, node: Obj) -> bool:
    tests = [(one, core.labels(node)) for one in term.get("matchExpressions", ())]
    tests += [(one, {"metadata.name": core.name(node)}) for one in term.get("matchFields", ())]
    return bool(tests) and all(_holds(*test) for test in tests)


def _holds(expression: Obj, labels: dict[str, str]) -> bool:
    key, operator, values = (expression.get("key", ""), expression.get("operator", ""), expression.get("values", []))
    if operator not in ("Gt", "Lt"):
        return selectors.Requirement(key, operator, frozenset(values)).matches(labels)
    try:
        difference = int(labels[key]) - int(values[0])
    except (KeyError, IndexError, ValueError):
        return False
    return difference > 0 if operator == "Gt" else difference < 0
