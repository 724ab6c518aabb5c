"""Edits to Rego that regorus would parse differently from OPA. None moves a line."""

import re

_TOKEN = re.compile(r'#.*|"(?:[^"\\\n]|\\.)*"|`[^`]*`|\w+|\n|\S')
_KEYWORDS = ("in", "not", "if", "else", "contains", "some", "every", "with", "as")


def prepare(text: str) -> str:
    return _repeat_heads(_separate_statements(text))


def _ends_a_term(word: str) -> bool:
    return word not in _KEYWORDS and bool(re.search(r'[\w)\]}"`]$', word))


def _separate_statements(text: str) -> str:
    """regorus takes a line that starts with ( or a negative number to continue the one before."""
    last, broken = "", False

    def token(found: re.Match[str]) -> str:
        nonlocal last, broken
        word = found[0]
        if word == "\n" or word[0] == "#":
            broken = True
            return word
        starts = word == "(" or (word == "-" and text[found.end() : found.end() + 1].isdigit())
        apart = broken and starts and _ends_a_term(last)
        last, broken = word, False
        return f";{word}" if apart else word

    return _TOKEN.sub(token, text)


def _repeat_heads(text: str) -> str:
    """In `head { a } { b }` each body is a rule of its own, where regorus sees an `else`."""
    depth, start, head, last, in_body, broken = 0, 0, "", "", False, True

    def token(found: re.Match[str]) -> str:
        nonlocal depth, start, head, last, in_body, broken
        word, prefix = found[0], ""
        if word == "\n" or word[0] == "#":
            broken = True
            return word
        if not depth:
            if word == "{" and last == "}" and in_body:
                prefix = f" {head} "
            elif word.isidentifier() and word not in _KEYWORDS and (broken or in_body) and _ends_a_term(last):
                start, head = found.start(), ""
            in_body = word == "{" and (_ends_a_term(last) or last in ("if", "else"))
            if in_body and not head:
                head = _TOKEN.sub(lambda one: " " if one[0][0] in "#\n" else one[0], text[start : found.start()])
        depth += (word in "([{") - (word in ")]}")
        last, broken = word, False
        return prefix + word

    return _TOKEN.sub(token, text)
