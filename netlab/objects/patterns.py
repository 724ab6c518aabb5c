"""Users' regular expressions, in RE2: the syntax that Envoy uses, and no input can make it slow."""

from functools import lru_cache
from typing import Any

import re2

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern, _OPTIONS)


def problem(pattern: str) -> str:
    try:
        _compiled(pattern)
    except re2.error as error:
        return f"is not an RE2 regular expression: {error.args[0].decode(errors='replace')}"
    return ""


def matches(pattern: str, text: str) -> bool:
    """The whole text."""
    return _compiled(pattern).fullmatch(text) is not None


def occurs(pattern: str, text: str) -> bool:
    """Anywhere in the text."""
    return _compiled(pattern).search(text) is not None
