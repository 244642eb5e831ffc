"""DEFLATE (RFC 1951) whose output depends on its input alone.

zlib and zlib-ng compress the same bytes differently, so with either a new image would relabel
unchanged nodes. Any of them inflates this: one block of greedy matches in the fixed codes.
"""

import zlib
from collections.abc import Iterator

_WINDOW = 32768
_SHORTEST = 4
_LONGEST = 258
_END_OF_BLOCK = 256


def deflate(data: bytes) -> bytes:
    bits = "110" + "".join(_codes(data)) + _symbol(_END_OF_BLOCK)  # final block, fixed codes
    return int(bits[::-1], 2).to_bytes((len(bits) + 7) // 8, "little")


def inflate(data: bytes, *, limit: int) -> bytes:
    """Raises ValueError if the stream is broken, or holds more than `limit` bytes."""
    stream = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        inflated = stream.decompress(data, limit + 1)
    except zlib.error as error:
        raise ValueError(str(error)) from error
    if len(inflated) > limit:
        raise ValueError(f"it expands to more than {limit} bytes")
    if not stream.eof:
        raise ValueError("it is cut short")
    return inflated


def _codes(data: bytes) -> Iterator[str]:
    position = 0
    while position < len(data):
        length, distance = _longest_match(data, position)
        yield _length(length) + _distance(distance) if length else _symbol(data[position])
        position += length or 1


def _longest_match(data: bytes, position: int) -> tuple[int, int]:
    """The length and distance of the nearest longest repeat, found by bisection; or zeros."""
    best = (0, 0)
    start = max(position - _WINDOW, 0)
    low, high = _SHORTEST, min(_LONGEST, len(data) - position)
    length = low  # most positions match nothing, and are settled by the first search
    while low <= high:
        found = data.rfind(data[position : position + length], start, position + length - 1)
        if found < 0:
            high = length - 1
        else:
            best, low = (length, position - found), length + 1
        length = (low + high + 1) // 2
    return best


def _symbol(symbol: int) -> str:
    if symbol < 144:
        return f"{symbol + 0b00110000:08b}"
    if symbol < 256:
        return f"{symbol - 144 + 0b110010000:09b}"
    if symbol < 280:
        return f"{symbol - 256:07b}"
    return f"{symbol - 280 + 0b11000000:08b}"


def _length(length: int) -> str:
    if length == _LONGEST:
        return _symbol(285)
    offset = length - 3
    extra = max(offset.bit_length() - 3, 0)
    return _symbol(257 + 4 * extra + (offset >> extra)) + _low_bits(offset, extra)


def _distance(distance: int) -> str:
    offset = distance - 1
    extra = max(offset.bit_length() - 2, 0)
    return f"{2 * extra + (offset >> extra):05b}" + _low_bits(offset, extra)


def _low_bits(value: int, count: int) -> str:
    """Extra bits go least significant first, unlike the codes that they follow."""
    return f"{value:016b}"[::-1][:count]
