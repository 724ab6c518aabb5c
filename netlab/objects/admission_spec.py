"""The fields of admission policies."""

from netlab.objects.core import Obj
from netlab.objects.findings import Findings


def check(obj: Obj, findings: Findings) -> None:
    findings.error(("kind",), f"netlab does not enforce {obj['kind']}")
