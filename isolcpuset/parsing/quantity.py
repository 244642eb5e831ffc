"""Kubernetes quantities, such as 500m and 4Gi, in exact arithmetic."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from isolcpuset.errors import InputError

_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {
    suffix: Fraction(1000) ** power for power, suffix in enumerate([*"num", "", *"kMGTPE"], -3)
}
_QUANTITY = re.compile(
    r"\+?(\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:([eE][-+]?\d{1,2})|([KMGTPE]i|[numkMGTPE]?))", re.ASCII
)


@lru_cache(maxsize=4096)
def parse_quantity(text: str, *, scale: int = 1) -> int:
    """The quantity times `scale`, rounded up as Kubernetes does."""
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        raise InputError(f"{text[:40]!r} is not a quantity", hint="write it as 2, 500m or 4Gi")
    digits, exponent, suffix = match.groups("")
    return math.ceil(
        Fraction(digits + exponent) * (_BINARY.get(suffix) or _DECIMAL[suffix]) * scale
    )


@lru_cache(maxsize=1024)
def format_bytes(count: int) -> str:
    """The shortest exact spelling with a binary suffix."""
    for suffix, unit in reversed(_BINARY.items()):
        if count and count % unit == 0:
            return f"{count // unit}{suffix}"
    return str(count)
