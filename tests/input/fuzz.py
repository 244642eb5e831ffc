"""Seeded mutations of a sample for each parser: `python -m tests.input.fuzz COUNT SEED [NAME...]`.

It prints each input that raises anything but an Error, or that takes over SLOW seconds of CPU.
"""

import json
import logging
import random
import re
import signal
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from isolcpuset.errors import Error
from isolcpuset.parsing.reader import parse_documents
from tests.input.parsers import parsers

SLOW = 3
_NUMBERS = "-1 0 1 010 0x1f 1e999 .inf .nan 1:30 8191 8192 4294967296 N all yes null ~ 15GB 1Ei"
_SYNTAX = "[] {} [[]] [{}] '' &a *a <<: !!set !!binary !!int ? --- {{ }} ${x} %s &amp; <a> /*"
WORDS = [
    *_NUMBERS.split(),
    *_SYNTAX.split(),
    *"-,:/=#\"'\\[]{}()<>@;.* \t\n\r\0\x1b\x85\ufeff\u2028\u0663\xb2\U0001f600",
    *("9" * 20, "9" * 400, "9" * 5000, "\\ud800", "\\u0000", "0-8191:1/2", "@include"),
]
VALUES = [
    *(None, True, False, 0, -1, 1.5, 2**31, 2**63, 10**400, 1e308, float("inf"), float("nan")),
    *("", " ", "x", "-1", "\ud800", "\0", "\u0663", "\xb2", "9" * 5000, "0-8191", "1Ei", "a: b"),
    *([], [None], [[]], [0, 0], ["x"], [{}], {}, {"x": None}, {"x": {}}, {"": ""}),
]


class Hang(BaseException):
    pass


def mutate_text(text, rng):
    pieces = re.findall(r"\w+|\W", text) or [""]
    start = rng.randrange(len(pieces))
    end = start + rng.choice([1, 1, 1, 2, 5, 30])
    span = "".join(pieces[start:end])
    kind = rng.randrange(200)
    if kind == 0:  # shows what is slower than linear
        changed = span * (30_000 // max(len(span), 1))
    elif kind < 100:
        words = [n for n, piece in enumerate(pieces) if piece.isalnum()] or [0]
        start = rng.choice(words)
        end, changed = start + 1, rng.choice([rng.choice(WORDS), pieces[rng.choice(words)]])
    else:
        changed = rng.choice(["", span * 2, span.swapcase(), span + rng.choice(WORDS)])
    return "".join([*pieces[:start], changed, *pieces[end:]])


def mutate_values(documents, rng):
    """Well-formed JSON, which gets past the syntax to the checks behind it."""
    documents = json.loads(documents)
    slots, stack = [], list(documents)
    while stack:
        parent = stack.pop()
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            slots.append((parent, key))
            if isinstance(parent[key], dict | list):
                stack.append(parent[key])
    for parent, key in rng.choices(slots, k=rng.choice([1, 1, 2])):
        parent[key] = rng.choice(VALUES)
    return "\n".join(map(json.dumps, documents))


def mutants(sample, rng):
    try:
        documents = parse_documents(sample)
    except Error:
        documents = []
    is_tree = documents and all(each and isinstance(each, dict | list) for each in documents)
    while True:
        if is_tree and rng.random() < 0.4:
            yield mutate_values(json.dumps(documents), rng)
            continue
        text = sample
        for _ in range(rng.choice([1, 1, 2, 4])):
            text = mutate_text(text, rng)
        yield text


def outcome(parse, text):
    """`read`, `refused`, or what went wrong and where."""
    signal.signal(signal.SIGPROF, hang)
    try:
        signal.setitimer(signal.ITIMER_PROF, SLOW)
        try:
            parse(text)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except Error:
        return "refused"
    except (Exception, Hang) as error:
        frames = traceback.extract_tb(error.__traceback__)
        where = [frame for frame in frames if "/isolcpuset/" in frame.filename][-1:] or frames
        return f"{type(error).__name__} at {where[-1].filename}:{where[-1].lineno}"
    return "read"


def hang(*_):
    raise Hang


def main(count, seed, *names):
    logging.disable()
    with tempfile.TemporaryDirectory() as scratch:
        for name, (parse, sample) in parsers(Path(scratch)).items():
            if names and name not in names:
                continue
            parse(sample)
            outcomes, failures = Counter(), {}
            source = mutants(sample, random.Random(f"{seed} {name}"))
            for _, text in zip(range(int(count)), source, strict=False):
                outcomes[result := outcome(parse, text)] += 1
                if result not in ("read", "refused"):
                    failures.setdefault(result, _difference(sample, text))
            print(json.dumps({"parser": name, **outcomes, "failures": failures}), flush=True)


def _difference(sample, text):
    start = next((n for n, (a, b) in enumerate(zip(sample, text, strict=False)) if a != b), 0)
    return re.sub(r"(.)\1{40,}", r"\1\1\1...", text[max(start - 40, 0) :])[:600]


if __name__ == "__main__":
    main(*sys.argv[1:])
