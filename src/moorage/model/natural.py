"""The order in which people expect numbered names."""

import re

_DIGITS = re.compile(r"([0-9]{1,18})")


def natural(name: str) -> list[str | int]:
    """A sort key, so that worker-2 comes before worker-10."""
    return [int(part) if position % 2 else part for position, part in enumerate(_DIGITS.split(name))]
