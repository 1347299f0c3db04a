"""Edits that leave most of a valid sample as it is, so that a parser gets far before it meets the damage."""

import copy
import json
import re
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

import msgspec
from msgspec import Raw

NUMBERS = (
    *(0, 1, 2, 3, 7, 8, 99, 100, 101, 1024, 1025, 8192, 8193, 65_535, 65_536, 10**9, 2**24, 2**30),
    *(-1, -2, 2**31 - 1, 2**31, -(2**31), 2**53, 2**62, 2**63 - 1, 2**63, -(2**63) - 1, 2**64, 10**400),
    *(0.5, -0.5, 1e-320, 1e18, 1e308),
)
NUMERALS = (
    *map(str, NUMBERS),
    *("9" * 5000, "1e999", "1e-999", "1e99999999999", "nan", "inf", "-0", "0x10", "1_0", "\u0663", "\u00b2", "8Ei"),
)
TEXTS = (
    *("", " ", "\n", "\0", ",", ":", ";", "/", "=", '"', "\\", "..", "%s{}", "\ufeff", "\u0130", "\U0001f600"),
    *("x" * 20_000, "a," * 2000, "[" * 3000, "{}", "[]", "null", "true", "http://[", "https://a:99999"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "0001-01-01T00:00:00", "9999-12-31T23:59:59Z"),
)
SHAPES = (None, True, False, [], {}, [None], [[]], [{}], {"": {}})
# What no encoder would write.
JSON_FRAGMENTS = (
    *(b"[" * depth + b"]" * depth for depth in (90, 600, 20_000)),
    b'{"a":' * 3000 + b"1" + b"}" * 3000,
    *(b"9" * 4000, b"9" * 5000, b"1e999", b"NaN", b'"\\ud800"', b'"\xff"', b'"\\u0000"'),
)
_LAUGHS = b"[&a0 [x, x], %s]" % b", ".join(b"&a%d [*a%d, *a%d]" % (n + 1, n, n) for n in range(40))
YAML_FRAGMENTS = (
    *JSON_FRAGMENTS,
    *(b"&a [*a]", b"&a {b: *a}", b"*a", _LAUGHS, b"{<<: 1}", b"{[1]: 2}", b"{1: 2}", b"{~: 2}", b'"\\UFFFFFFFF"'),
    *(b"!!int ''", b"!!float ''", b"!!bool x", b"!!timestamp x", b"!!binary eA==", b"!!set {a}", b"!!omap [a: 1]"),
    *(b"!!map x", b"!!map [a]", b"!x y", b".nan", b".inf", b"2026-13-01", b"2026-01-01", b"0x" + b"f" * 5000, b"="),
)
_TOKEN = re.compile(r"[0-9]+|[A-Za-z]+|.", re.DOTALL)

Slot = tuple[Any, Any]  # A list and an index, or a dict and a key.


class _Quoted(list):
    """The one JSON value that a string holds, as an annotation does."""


def encode(value: Any) -> bytes:
    return msgspec.json.encode(_closed(value))


def as_text(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else encode(value)


class Mutant:
    def __init__(self, sample: Any, fragments: tuple[bytes, ...]) -> None:
        self._root = [_opened(sample)]
        self._fragments = fragments
        self._scratches: list[tuple[Random, bytes]] = []

    def edit(self, rng: Random, noise: str | bytes) -> None:
        if rng.random() < 0.07:
            self._scratches.append((rng, noise if isinstance(noise, bytes) else noise.encode()))
            return
        slots = list(_slots(self._root))
        owner, key = rng.choice(slots)
        others = [other[at] for other, at in slots if type(other[at]) is type(owner[key])]
        noise = noise if isinstance(noise, str) else noise.decode(errors="replace")
        move = rng.choices(("like", "borrow", "unlike", "fragment", "place"), (11, 3, 2, 2, 3))[0]
        if move == "place" and owner is not self._root and not isinstance(owner, _Quoted):
            _displace(rng, owner, key, noise)
        elif move == "fragment":
            owner[key] = Raw(rng.choice(self._fragments))
        elif move == "unlike":
            owner[key] = copy.deepcopy(rng.choice(rng.choice((SHAPES, NUMBERS, TEXTS))))
        elif move == "borrow" or isinstance(owner[key], list | dict):
            owner[key] = _opened(rng.choice(others))
        else:
            owner[key] = _like(rng, owner[key], noise)

    def written(self, write: Callable[[Any], bytes]) -> bytes:
        data = write(self._root[0])
        for rng, noise in self._scratches:
            at = rng.randrange(len(data) + 1)
            data = rng.choice(
                (
                    data[:at],
                    data[:at] + noise + data[at + rng.randrange(3) :],
                    data[:at] + rng.randbytes(1) + data[at + 1 :],
                    data.decode(errors="replace").encode(rng.choice(("utf-16", "utf-8-sig", "utf-32"))),
                    noise,
                )
            )
        return data


def _like(rng: Random, value: Any, noise: str) -> Any:
    """A value of the same type, so that it passes the decoder and reaches the code behind it."""
    if isinstance(value, bool):
        return not value
    if not isinstance(value, str):
        return rng.choice(NUMBERS)
    tokens = _TOKEN.findall(value)
    if (numerals := [at for at, token in enumerate(tokens) if token.isdigit()]) and rng.random() < 0.6:
        tokens[rng.choice(numerals)] = rng.choice(NUMERALS)
    elif tokens and rng.random() < 0.6:
        at = rng.randrange(len(tokens))
        tokens[at] = rng.choice(("", tokens[at] * 2, rng.choice(tokens), rng.choice(TEXTS), noise))
    else:
        return rng.choice((rng.choice(TEXTS), rng.choice(NUMERALS), value * 2, noise))
    return "".join(tokens)


def _displace(rng: Random, owner: Any, key: Any, noise: str) -> None:
    """Remove it, repeat it or rename it."""
    value = owner.pop(key)
    if rng.random() < 0.5:
        return
    if isinstance(owner, list):
        owner[key:key] = [_opened(value) for _ in range(rng.choice((2, 2, 3, 70)) if len(owner) < 20 else 1)]
    else:
        owner[_like(rng, key, noise)] = value


def _slots(owner: Any) -> Iterator[Slot]:
    for key in owner if isinstance(owner, dict) else range(len(owner)):
        yield owner, key
        if isinstance(owner[key], list | dict):
            yield from _slots(owner[key])


def _opened(value: Any) -> Any:
    """A copy in which JSON inside strings can be edited too."""
    if isinstance(value, dict):
        return {key: _opened(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (_Quoted if isinstance(value, _Quoted) else list)(map(_opened, value))
    if isinstance(value, str) and value.startswith(('{"', "[{")):
        try:
            return _Quoted([_opened(json.loads(value))])
        except ValueError:
            return value
    return value


def _closed(value: Any) -> Any:
    if isinstance(value, _Quoted):
        return encode(value[0]).decode(errors="replace")
    if isinstance(value, dict):
        return {key: _closed(each) for key, each in value.items()}
    return list(map(_closed, value)) if isinstance(value, list) else value
