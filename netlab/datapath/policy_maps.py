"""Writes compiled policy to the kernel, so that each identity's changes in a single write."""

import itertools

from netlab.datapath import layout, requests
from netlab.datapath.maps import Maps, Mirror
from netlab.policy import compiler
from netlab.policy.compiler import Match, RuleSet, Universe
from netlab.policy.rules import Direction, Policy, Rule

_Entries = dict[layout.PolicyKey, layout.PolicyEntry]


class _Written:
    """One set of entries in the kernel."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.entries: _Entries = {}
        self.universe: Universe | None = None  # the one that it is complete for


class PolicyMaps:
    def __init__(self, maps: Maps) -> None:
        self._maps, self._policy = maps, maps.policy
        self._subjects = Mirror(maps.subjects)
        self._sets: dict[RuleSet, _Written] = {}
        # What an earlier daemon wrote stays in force until it has been replaced.
        self._retired = list(maps.policy.read())
        used = self._used().union(key.set for key in self._retired)
        self._numbers = itertools.count(max(used, default=0) + 1)
        self._installed: tuple[list[Policy], Universe] | None = None
        self._sealed: set[int] = set()

    def install(self, policies: list[Policy], universe: Universe, *, unseal: bool = False) -> None:
        """If this fails, say on a full map, every identity keeps the policy that it had."""
        sealed = set() if unseal else self._sealed
        if self._installed == (policies, universe) and sealed == self._sealed:
            return
        for index in [index for index in self._subjects.held if index.number not in universe.pods]:
            self._subjects.delete(index)
        wanted = {whose: one for whose, one in compiler.rule_sets(policies, universe).items() if whose[0] not in sealed}
        fresh = [rule_set for rule_set in dict.fromkeys(wanted.values()) if rule_set not in self._sets]
        try:
            self._sets.update({rule_set: _Written(next(self._numbers)) for rule_set in fresh})
            for rule_set in dict.fromkeys(wanted.values()):
                self._fill(rule_set, universe)
        except BaseException:
            for rule_set in fresh:
                for key in self._sets.pop(rule_set).entries:
                    self._policy.delete(key)
            raise
        for number in universe.pods.keys() - sealed:
            sets = (wanted.get((number, direction)) for direction in Direction)
            subject = layout.Subject(*(0 if one is None else self._sets[one].number for one in sets))
            self._subjects.put(layout.Index(number), subject)
        for rule_set in self._sets.keys() - set(wanted.values()):
            self._retired += self._sets.pop(rule_set).entries
        self._installed, self._sealed = (policies, universe), sealed

    def seal(self, identities: set[int]) -> None:
        """Their pods pass no packet until an install unseals them. The sets that only they had are retired."""
        self._installed, self._sealed = None, self._sealed | identities
        for number in identities:
            self._subjects.delete(layout.Index(number))
        used = self._used()
        for rule_set in [rule_set for rule_set, written in self._sets.items() if written.number not in used]:
            self._retired += self._sets.pop(rule_set).entries

    def _used(self) -> set[int]:
        return {number for sets in self._subjects.held.values() for number in sets}

    def _fill(self, rule_set: RuleSet, universe: Universe) -> None:
        # A set in force changes here only for identities that no address has yet, or has any more.
        written = self._sets[rule_set]
        if written.universe is universe:
            return
        written.universe = None
        wanted = {
            _key(written.number, match): layout.PolicyEntry(
                rules[0].number, match.bits, rules[0].action, self._requests(rules)
            )
            for match, rules in compiler.entries(rule_set, universe).items()
        }
        for key in written.entries.keys() - wanted.keys():
            self._policy.delete(key)
            del written.entries[key]
        for key, entry in wanted.items():
            if written.entries.get(key) != entry:
                self._policy.put(key, entry)
                written.entries[key] = entry
        written.entries, written.universe = wanted, universe

    def _requests(self, rules: list[Rule]) -> bytes:
        return requests.save(self._maps, rules) if rules[0].requests else requests.NONE

    @property
    def has_retired(self) -> bool:
        return bool(self._retired)

    def sweep(self) -> None:
        """Delete replaced sets. No program may still be reading them."""
        used = self._used()
        for key in self._retired:
            if key.set not in used:
                self._policy.delete(key)
        self._retired = [key for key in self._retired if key.set in used]
        proxied = (written for rule_set, written in self._sets.items() if any(rule.requests for rule in rule_set.rules))
        requests.keep_only(self._maps, {entry.requests for written in proxied for entry in written.entries.values()})


def _key(number: int, match: Match) -> layout.PolicyKey:
    length = layout.POLICY_KEY_FIXED_BITS + match.bits
    return layout.PolicyKey(length, number, match.identity, match.protocol, match.port.to_bytes(2))
