"""Keys, labels, events and limits: the constants that have a `#:` line."""

import ast
import re

from hack.reference import source
from hack.reference.markdown import code, table
from isolcpuset.api import annotations, events
from isolcpuset.errors import Error
from isolcpuset.parsing.quantity import format_bytes
from isolcpuset.topology import summary
from isolcpuset.topology.servers import EXAMPLES, topology_from

_HINT = "give it a constant, with its meaning in a `#:` line above it"


def annotation_keys() -> str:
    ours = {c.value: c.meaning for c in source.constants() if _is_key(c.value)}
    for module, text in source.strings():
        if _is_key(text) and text not in ours:
            raise Error(f"{module}: the key {text} has no meaning", hint=_HINT)
    rows = ((code(key), *_where_and_what(meaning)) for key, meaning in ours.items())
    return table(("Key", "Kind", "Meaning"), sorted(rows, key=lambda row: row[1]))


def _is_key(value: object) -> bool:
    return bool(re.fullmatch(rf"{re.escape(annotations.PREFIX)}[-\w.]+", str(value)))


def _where_and_what(meaning: str) -> tuple[str, str]:
    where, _, what = meaning.partition(": ")
    return where, what[:1].upper() + what[1:]


def event_reasons() -> str:
    known = {c.name: c for c in source.constants() if c.module == events.__name__}
    if missing := [name for name in vars(events) if name.isupper() and name not in known]:
        raise Error(f"the event {missing[0]} has no meaning", hint=_HINT)
    rows = ((code(each.value), *_where_and_what(each.meaning)) for each in known.values())
    return table(("Reason", "From", "Meaning"), rows)


def limits() -> str:
    def spelled(each: source.Constant) -> str:
        is_size = re.search("BYTES|BODY$", each.name)
        return re.sub(r"(\D+)", r" \1B", format_bytes(each.value)) if is_size else f"{each.value:,}"

    rows = ((c.meaning, spelled(c)) for c in source.constants() if isinstance(c.value, int))
    return table(("What", "At most"), rows)


def readable_labels() -> str:
    module, example = source.modules()[summary.__name__], topology_from(EXAMPLES[0])
    facts = next(node for node in ast.walk(module.tree) if isinstance(node, ast.Dict))
    rows, values = [], summary.summarize(example)
    for key, value in zip(facts.keys, facts.values, strict=True):
        name = str(key.value) if isinstance(key, ast.Constant) else "hugepages-SIZE"
        if not (meaning := module.meaning(key or value)):
            raise Error(f"the label {name} has no meaning", hint="write it in a `#:` line above it")
        rows.append((code(name), code(values[name]) if name in values else "", meaning))
    return table(("Name", f"On `{EXAMPLES[0]}`", "Meaning"), rows)
