"""Kubernetes quantities: 100m, 1.5, 64Mi, 1e3."""

import re
from fractions import Fraction
from functools import lru_cache

_SUFFIXES = {
    "": Fraction(1),
    **{letter: Fraction(1, 1000**power) for power, letter in enumerate("mun", 1)},
    **{letter: Fraction(1000**power) for power, letter in enumerate("kMGTPE", 1)},
    **{f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"\+?((?:\d{1,20}\.?\d{0,20}|\.\d{1,20})(?:[eE][-+]?\d{1,2})?)([A-Za-z]{0,2})")


def exact(value: str | float) -> Fraction:
    found = _QUANTITY.fullmatch(str(value))
    if not found or found[2] not in _SUFFIXES:
        raise ValueError(f"{value!r} is not a quantity such as 500m, 2 or 64Mi")
    return Fraction(found[1]) * _SUFFIXES[found[2]]


def as_text(value: object) -> object:
    """A bare number as Kubernetes stores it: 0.5 is "500m". Anything else is left for validation to judge."""
    if isinstance(value, int | float) and _QUANTITY.fullmatch(str(value)):
        for suffix in (*"EPTGMk", "", *"mun") if value else ("",):
            if (count := exact(value) / _SUFFIXES[suffix]).denominator == 1:
                return f"{count}{suffix}"
    return value


@lru_cache(maxsize=1024)
def millis(value: str | float) -> int:
    """In thousandths, rounded up, as Kubernetes counts CPU."""
    return -int(-exact(value) * 1000 // 1)


def share(amount: int | str, total: int, *, round_up: bool) -> int:
    """A number, or a percentage of the total."""
    if isinstance(amount, int) and amount >= 0:
        return amount
    if not re.fullmatch(r"\d{1,9}%", str(amount)):
        raise ValueError(f"must be a number or a percentage such as 25%, not {amount!r}")
    return (int(str(amount)[:-1]) * total + 99 * round_up) // 100
