"""Matching a GPU or CPU model as people write it."""

import re
from functools import lru_cache
from itertools import accumulate


@lru_cache(maxsize=1024)
def names_model(wanted: str, model: str) -> bool:
    """Whether `wanted` is a run of whole words of `model`, whatever stands between the words.

    `V100` names `Tesla V100-SXM2-32GB` and `1080Ti` names `GTX 1080 Ti`; `A10` is not `A100`.
    """
    target, words = "".join(_words(wanted)), _words(model)
    return any(target in accumulate(words[start:]) for start in range(len(words)))


def _words(model: str) -> list[str]:
    """Without trademark signs, which the model's label leaves out too."""
    return re.findall(r"[^\W_]+", re.sub(r"\((r|tm)\)", " ", model.casefold()))
