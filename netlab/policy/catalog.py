"""The policies of a cluster, read once each."""

from netlab.objects import core, kinds
from netlab.objects.core import Obj
from netlab.policy import kubernetes
from netlab.policy.rules import Policy, Rule

KINDS = (kinds.NETWORK_POLICY,)


class Catalog:
    def __init__(self) -> None:
        self._policies: dict[tuple[str, str, str], Policy] = {}
        self._sorted: list[Policy] | None = None
        self.rules: dict[int, Rule] = {}

    def change(self, old: Obj | None, new: Obj | None) -> None:
        if old and new and old["spec"] == new["spec"]:
            return
        self._sorted = None
        if old:
            for rule in self._policies.pop((old["kind"], *core.key(old))).rules:
                del self.rules[rule.number]
        if new:
            policy = self._policies[new["kind"], *core.key(new)] = kubernetes.read(new)
            self.rules.update({rule.number: rule for rule in policy.rules})

    def policies(self) -> list[Policy]:
        """A snapshot: later changes make a new list."""
        if self._sorted is None:
            self._sorted = [self._policies[key] for key in sorted(self._policies)]
        return self._sorted
