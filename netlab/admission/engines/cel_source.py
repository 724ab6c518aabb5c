"""From Kubernetes' CEL to plain CEL, moving no line."""

import json
import re

_STRING = r"""[bB]?[rR](?:\"{3}.*?\"{3}|'{3}.*?'{3}|"[^"\n]*"|'[^'\n]*')|\"{3}(?:\\.|.)*?\"{3}|'{3}(?:\\.|.)*?'{3}"""
_QUOTED = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_TOKEN = re.compile(
    rf"(?P<comment>//[^\n]*)|{_STRING}|{_QUOTED}"
    r"|(?<![\w.])variables\s*\.\s*(?P<variable>\w+)"
    r"|(?<![\w.])(?P<typed>(?:Object(?:\.\w+)*|JSONPatch)\s*)\{"
    r"|(?P<word>\w+)|\S|\n",
    re.DOTALL,
)
_ESCAPES = {"underscores": "__", "dot": ".", "dash": "-", "slash": "/"}
_RESERVED = "as|break|const|continue|else|for|function|if|import|let|loop|package|namespace|return|var|void|while"


def variables(text: str) -> dict[str, int]:
    """Those that it reads, each with a line."""
    found = (one for one in _TOKEN.finditer(text) if one["variable"])
    return {one["variable"]: text.count("\n", 0, one.start()) + 1 for one in found}


def _unescaped(name: str) -> str:
    if reserved := re.fullmatch(rf"__({_RESERVED})__", name):
        return reserved[1]
    return re.sub(rf"__({'|'.join(_ESCAPES)})__", lambda found: _ESCAPES[found[1]], name)


def plain(text: str, inlined: dict[str, str], *, one_line: bool = False) -> str:
    """Typed literals such as `Object.spec{replicas: 1}` become maps, since there are no such types here."""
    closers: list[str] = []
    last = ""

    def token(found: re.Match[str]) -> str:
        nonlocal last
        word, before = found[0], last
        if found["comment"] or word == "\n":
            return " " if one_line else word
        last = word
        if found["variable"] in inlined:
            return f"({inlined[found['variable']]})"
        if found["typed"]:
            closers.append("})")
            last = "{"
            return "dyn({" + "\n" * word.count("\n")
        if word in ("(", "[", "{"):
            closers.append("")
        elif word in (")", "]", "}") and closers:
            return closers.pop() or word
        elif word == "?" and before in ("{", ",", "."):
            last = before  # an optional field's name follows
        elif found["word"] and closers[-1:] == ["})"] and before in ("{", ","):
            return json.dumps(_unescaped(word))
        elif found["word"] and before == "." and _unescaped(word) != word:
            return f"`{_unescaped(word)}`"
        return word

    return _TOKEN.sub(token, text)
