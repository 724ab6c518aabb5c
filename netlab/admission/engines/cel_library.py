"""The functions that Kubernetes adds to CEL.

A quantity, URL, address, CIDR or version is a map from its type's name to a text that is the same for equal values.
"""

import ipaddress
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

import re2
from cel_expr_python import cel

from netlab.objects import quantity

_T = cel.Type
_TYPES = {"s": _T.STRING, "i": _T.INT, "d": _T.DOUBLE, "b": _T.BOOL, "l": _T.LIST, "m": _T.MAP, "?": _T.DYN}
_SEMVER = re.compile(r"(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(?:-([\w.-]+))?(?:\+[\w.-]+)?", re.ASCII)
Boxed = dict[str, str]


def _quantity(text: str) -> Boxed:
    return {"quantity": str(-quantity.exact(text[1:]) if text.startswith("-") else quantity.exact(text))}


def _amount(value: Boxed | int) -> Fraction:
    return Fraction(value if isinstance(value, int) else value["quantity"])


def _is_integer(value: Boxed) -> bool:
    return _amount(value).denominator == 1 and abs(_amount(value)) < 1 << 63


def _as_integer(value: Boxed) -> int:
    if not _is_integer(value):
        raise ValueError("cannot convert value to integer")
    return int(_amount(value))


def _url(text: str) -> Boxed:
    if not (urlsplit(text).scheme or text.startswith("/")) or not text.isprintable() or " " in urlsplit(text).netloc:
        raise ValueError(f"{text!r} is not an absolute URL or path")
    return {"url": text}


def _ip(text: str) -> Boxed:
    address = ipaddress.ip_address(text)
    if "%" in text or getattr(address, "ipv4_mapped", None):
        raise ValueError(f"{text!r} has a zone, or is IPv4 mapped to IPv6")
    return {"ip": str(address)}


def _address(value: Boxed | str) -> Any:
    return ipaddress.ip_address((_ip(value) if isinstance(value, str) else value)["ip"])


def _cidr(text: str) -> Boxed:
    address, _, length = text.partition("/")
    return {"cidr": str(ipaddress.ip_interface(f"{_ip(address)['ip']}/{int(length)}"))}


def _network(value: Boxed | str) -> Any:
    return ipaddress.ip_interface((_cidr(value) if isinstance(value, str) else value)["cidr"]).network


def _holds_network(outer: Boxed, inner: Boxed | str) -> bool:
    return bool(_network(inner).version == _network(outer).version and _network(inner).subnet_of(_network(outer)))


def _is_global_unicast(value: Boxed) -> bool:
    one = _address(value)
    special = one.is_unspecified or one.is_loopback or one.is_multicast or one.is_link_local
    return not special and str(one) != "255.255.255.255"


def _semver(text: str, normalize: bool = False) -> Boxed:
    if normalize and (loose := re.fullmatch(r"v?(\d+)(?:\.(\d+))?(?:\.(\d+))?(.*)", text)):
        text = ".".join(str(int(part or 0)) for part in loose.groups()[:3]) + loose[4]
    if not _SEMVER.fullmatch(text):
        raise ValueError(f"{text!r} is not a semantic version")
    return {"semver": text.partition("+")[0]}


def _rank(value: Boxed) -> Any:
    if "semver" not in value:
        return _amount(value)
    numbers, _, early = value["semver"].partition("-")
    labels = [(0, int(one), "") if one.isdecimal() else (1, 0, one) for one in early.split(".")]
    return *map(int, numbers.split(".")), not early, labels


def _find_all(text: str, pattern: str, most: int = -1) -> list[str]:
    return [found.group(0) for found in re2.finditer(pattern, text)][: None if most < 0 else most]


def _parses(parse: Callable[..., object]) -> Callable[..., bool]:
    def test(*arguments: Any) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return test


def _host(value: Boxed) -> str:
    return urlsplit(value["url"]).netloc.rpartition("@")[2]


def _port(value: Boxed) -> str:
    return "".join(re.findall(r":(\d*)$", _host(value)))


# A leading dot marks a method. Then the arguments' types for each overload, and the result's.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    ".find ss s": lambda text, pattern: "".join(_find_all(text, pattern, 1)),
    ".findAll ss,ssi l": _find_all,
    ".isSorted l b": lambda items: items == sorted(items),
    ".sum l ?": lambda items: sum(items[1:], items[0]) if items else 0,
    ".min l ?": min,
    ".max l ?": max,
    ".indexOf ls,li,ld,lb,lm i": lambda items, one: items.index(one) if one in items else -1,
    ".lastIndexOf ls,li,ld,lb,lm i": lambda items, one: max([-1, *(at for at, x in enumerate(items) if x == one)]),
    "quantity s m": _quantity,
    "isQuantity s b": _parses(_quantity),
    ".isInteger m b": _is_integer,
    ".asInteger m i": _as_integer,
    ".asApproximateFloat m d": lambda one: float(_amount(one)),
    **dict.fromkeys(("sign m i", ".sign m i"), lambda one: (_amount(one) > 0) - (_amount(one) < 0)),
    ".add mm,mi m": lambda one, other: {"quantity": str(_amount(one) + _amount(other))},
    ".sub mm,mi m": lambda one, other: {"quantity": str(_amount(one) - _amount(other))},
    ".isLessThan mm b": lambda one, other: _rank(one) < _rank(other),
    ".isGreaterThan mm b": lambda one, other: _rank(one) > _rank(other),
    ".compareTo mm i": lambda one, other: (_rank(one) > _rank(other)) - (_rank(one) < _rank(other)),
    "semver s,sb m": _semver,
    "isSemver s,sb b": _parses(_semver),
    ".major m i": lambda one: _rank(one)[0],
    ".minor m i": lambda one: _rank(one)[1],
    ".patch m i": lambda one: _rank(one)[2],
    "url s m": _url,
    "isURL s b": _parses(_url),
    ".getScheme m s": lambda one: urlsplit(one["url"]).scheme,
    ".getHost m s": _host,
    ".getHostname m s": lambda one: re.sub(r":\d*$", "", _host(one)).strip("[]"),
    ".getPort m s": _port,
    ".getEscapedPath m s": lambda one: quote(urlsplit(one["url"]).path, safe="/%:@&=+$,;"),
    ".getQuery m m": lambda one: parse_qs(urlsplit(one["url"]).query, keep_blank_values=True),
    "ip s m": _ip,
    "isIP s b": _parses(_ip),
    "ip.isCanonical s b": lambda text: _ip(text)["ip"] == text,
    ".family m i": lambda one: _address(one).version,
    ".isUnspecified m b": lambda one: _address(one).is_unspecified,
    ".isLoopback m b": lambda one: _address(one).is_loopback,
    ".isLinkLocalUnicast m b": lambda one: _address(one).is_link_local,
    ".isLinkLocalMulticast m b": lambda one: bool(re.match(r"224\.0\.0\.|ff.2:", one["ip"])),
    ".isGlobalUnicast m b": _is_global_unicast,
    "cidr s m": _cidr,
    "isCIDR s b": _parses(_cidr),
    ".containsIP ms,mm b": lambda one, address: _address(address) in _network(one),
    ".containsCIDR ms,mm b": _holds_network,
    ".ip m m": lambda one: {"ip": one["cidr"].partition("/")[0]},
    ".masked m m": lambda one: {"cidr": str(_network(one))},
    ".prefixLength m i": lambda one: _network(one).prefixlen,
    "string m s": lambda one: one.get("ip") or one["cidr"],
    "jsonpatch.escapeKey s s": lambda key: key.replace("~", "~0").replace("/", "~1"),
}


def _overloads(name: str) -> Iterator[cel.Overload]:
    for signature, function in _FUNCTIONS.items():
        called, overloads, result = signature.split()
        for letters in overloads.split(",") if called.removeprefix(".") == name else ():
            parameters = [_TYPES[letter] for letter in letters]
            yield cel.Overload(f"k8s {called} {letters}", _TYPES[result], parameters, called[0] == ".", function)


def extension() -> cel.CelExtension:
    names = dict.fromkeys(signature.split()[0].removeprefix(".") for signature in _FUNCTIONS)
    return cel.CelExtension("kubernetes", [cel.FunctionDecl(name, list(_overloads(name))) for name in names])
