"""Kubernetes quantities, read exactly."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from moorage.model.errors import InvalidInput
from moorage.model.nodes import CPU

BEYOND_ANY_NODE = 2**63 - 1  # The API server stores even 1e999, which no float can hold.

_FORM = re.compile(
    r"([+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))(?:[eE]([+-]?[0-9]{1,3})|([KMGTPE]i|[numkMGTPE]))?"
)
_SCALES: dict[str | None, Fraction] = {
    None: Fraction(1),
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate("num kMGTPE", -3)},
    **{f"{suffix}i": Fraction(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
}


@lru_cache(maxsize=4096)
def parse(quantity: str | float) -> Fraction:
    form = _FORM.fullmatch(str(quantity))
    if not form:
        raise InvalidInput(f"{quantity!r} is not a quantity")
    number, exponent, suffix = form.groups()
    return Fraction(number) * Fraction(10) ** int(exponent or 0) * _SCALES[suffix]


@lru_cache(maxsize=4096)
def amount(resource: str, quantity: str | float) -> int:
    """In the model's units, rounded up as Kubernetes does, and no more than `BEYOND_ANY_NODE`."""
    try:
        value = parse(quantity)
    except InvalidInput as error:
        raise InvalidInput(f"{resource}: {error}") from None
    if value < 0:
        raise InvalidInput(f"{resource} is negative: {quantity}")
    return min(math.ceil(value * 1000 if resource == CPU else value), BEYOND_ANY_NODE)
