"""The one reader of files and annotations: YAML or JSON, as people's tools save them."""

import codecs
import json
import sys
from pathlib import Path
from typing import Any

import yaml

from isolcpuset.errors import InputError

MAX_BYTES = 512 << 20
MAX_DEPTH = 64
MAX_ALIASED_VALUES = 1_000_000

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MERGE = "tag:yaml.org,2002:merge"


def read_text(path: Path | str, *, limit: int = MAX_BYTES) -> str:
    """A file's text, from UTF-8 or UTF-16, with Unix line ends. `-` is standard input."""
    try:
        with open(
            sys.stdin.fileno() if str(path) == "-" else path, "rb", closefd=str(path) != "-"
        ) as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", hint="check the path") from error
    if len(data) > limit:
        raise InputError(
            f"{path} is larger than {limit} bytes", hint="check that it is the right file"
        )
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not text (byte {error.start})", hint="save it as UTF-8"
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_documents(text: str) -> list[Any]:
    """Every document of a YAML or JSON text, leaving out empty ones."""
    text = text.removeprefix("\ufeff")
    if text.lstrip().startswith(("{", "[")):
        try:
            return [_parse_json(text)]
        except (ValueError, RecursionError):
            pass  # YAML's flow style starts the same way, and its parser names the line
    try:
        _check_size(text)
        return [item for item in yaml.load_all(text, _Loader) if item is not None]
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{line}{error.problem}", hint="correct the YAML or JSON there") from error
    except (LookupError, AttributeError) as error:  # PyYAML's, for the likes of `!!bool maybe`
        raise InputError("a value does not suit its tag", hint="remove the `!!` tag") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(" ".join(str(error).split()), hint="write YAML or JSON") from error


def parse_document(text: str) -> Any:
    """The only document of a text, or None if it is empty."""
    documents = parse_documents(text)
    if len(documents) > 1:
        raise InputError(f"found {len(documents)} documents", hint="keep one, without `---`")
    return documents[0] if documents else None


def _parse_json(text: str) -> Any:

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            raise ValueError("duplicate key")
        return mapping

    return json.loads(text, object_pairs_hook=unique)


def _check_size(text: str) -> None:
    """Refuse deep nesting and alias bombs from the event stream, before anything is built."""
    open_nodes: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    values = aliased = 0
    for event in yaml.parse(text, _Parser):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, values))
            sizes[event.anchor] = MAX_ALIASED_VALUES + 1  # an alias inside its anchor never ends
            values += 1
            if len(open_nodes) > MAX_DEPTH:
                raise InputError(f"nested deeper than {MAX_DEPTH} levels", hint="flatten it")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.AliasEvent):
            values += sizes.get(event.anchor, 1)
            aliased += sizes.get(event.anchor, 1)
            if aliased > MAX_ALIASED_VALUES:
                raise InputError(
                    f"aliases expand to over {MAX_ALIASED_VALUES} values", hint="use fewer aliases"
                )
        elif isinstance(event, yaml.ScalarEvent):
            values += 1


class _Loader(_Parser):  # type: ignore[misc,valid-type]
    """Refuses duplicate keys, and leaves dates as the strings that JSON would hold."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
                if key.value in seen:
                    raise InputError(
                        f"line {key.start_mark.line + 1}: the key {key.value!r} appears twice",
                        hint="keep one",
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)
