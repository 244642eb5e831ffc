"""The one reader of files and annotations: YAML or JSON, as people's tools save them."""

import codecs
import json
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import click
import yaml

from isolcpuset.errors import InputError

#: A dump of nodes or pods, or a trace.
MAX_BYTES = 512 << 20
#: Levels of nesting in YAML or JSON.
MAX_DEPTH = 64
#: Values that a file's aliases expand to.
MAX_ALIASED_VALUES = 1_000_000

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_PLAIN = "map", "seq", "str", "int", "float", "bool", "null", "timestamp", "merge", "value"
_PLAIN_TAGS = {None, "!", *(_TAG + name for name in _PLAIN)}
_LONGEST_NUMBER = 400  # in characters; Python refuses to print an integer of thousands of digits
_CHUNK = 1 << 20
_CHARACTERS_A_VALUE = 100  # so that an alias of a long text counts as many values
_SPACE = re.compile(r"\s*")
_SPACES = {"Zs": " ", "Zl": "\n", "Zp": "\n", "Cf": ""}  # by Unicode category
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_SUSPECT = re.compile(r"(?m)^[ -]*\t|[^\x00-\x7f]")
_UNSEEN = "where plain spaces belong"
# YAML 1.1 would read 010 as 8, 1:30 as 90, and the label 1.10 as 1.1.
_NOT_A_NUMBER = re.compile(r"[-+]?0[0-9_]|.*:|[0-9]+\.[0-9]+0$")


class _Bits(int):
    """A number in hexadecimal or binary. A CPU list takes only plain ones: 0xf may be a mask."""


def read_text(path: Path | str, *, limit: int = MAX_BYTES) -> str:
    """A file's text, from UTF-8 or UTF-16, with Unix line ends. `-` is standard input."""
    try:
        with click.open_file(path, "rb") as file:
            data = _read_up_to(file, limit)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", hint="check the path") from error
    if data is None:
        size = f"{limit} bytes" if limit % (1 << 20) else f"{limit >> 20} MiB"
        raise InputError(f"{path} is larger than {size}", hint="check that it is the right file")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not text (byte {error.start})", hint="save it as UTF-8"
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def without_marks(text: str) -> str:
    """Less its byte-order marks, of which `cat` keeps one for each file."""
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")


def plain_spaces(text: str) -> str:
    """A web page or a chat pastes other spaces, and characters of no width.

    Between two digits those become a space too, so that they make no number of two.
    """

    def plain(run: re.Match[str]) -> str:
        kinds = ((each, unicodedata.category(each)) for each in run[0])
        kept = "".join(_SPACES.get(kind, each) for each, kind in kinds)
        around = text[run.start() - 1 : run.start()] + text[run.end() : run.end() + 1]
        return kept or " " * (len(around) == 2 and around.isdigit())

    return text if text.isascii() else _NOT_ASCII.sub(plain, text)


@contextmanager
def naming_the_unseen(text: str) -> Iterator[None]:
    """Add to an error about the text its first character that looks like a space, or like none."""
    try:
        yield
    except InputError as error:
        body = without_marks(text)
        kinds = {*_SPACES, "Mn"}  # variation selectors are marks
        if not body.lstrip().startswith(("{", "[")):  # JSON may be indented with tabs
            kinds.add("Cc")
        unseen = (m for m in _SUSPECT.finditer(body) if unicodedata.category(m[0][-1]) in kinds)
        if not (found := next(unseen, None)) or _UNSEEN in error.hint:
            raise
        each, line = found[0][-1], body.count("\n", 0, found.start()) + 1
        name = unicodedata.name(each, "tab" if each == "\t" else "control").lower()
        note = f"line {line} has U+{ord(each):04X} ({name}), {_UNSEEN}"
        raise InputError(error.message, hint=f"{error.hint}; {note}") from error


def parse_documents(
    text: str, *, written: int = MAX_BYTES, aliased: int = MAX_ALIASED_VALUES
) -> list[Any]:
    """Every document of a YAML or JSON text, leaving out empty ones.

    YAML, which is slow to build, may have `written` values, and aliases of `aliased` more.
    """
    with naming_the_unseen(text):
        return _parse_documents(plain_spaces(without_marks(text)), written, aliased)


def _parse_documents(text: str, written: int, aliased: int) -> list[Any]:
    if text.lstrip().startswith(("{", "[")):
        try:
            return _parse_json(text)
        except (ValueError, RecursionError):
            pass  # YAML's flow style starts the same way, and its parser names the line
    try:
        _check_events(text, written, aliased)
        return [item for item in yaml.load_all(text, _Loader) if item is not None]
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, to a limit of its own
            raise _too_deep() from error
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{line}{error.problem}", hint="correct the YAML or JSON there") from error
    except (LookupError, AttributeError) as error:  # PyYAML's, for the likes of `!!bool maybe`
        raise InputError("a value does not suit its tag", hint="remove the `!!` tag") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(" ".join(str(error).split()), hint="write YAML or JSON") from error


def parse_document(text: str, **limits: int) -> Any:
    """The one document of a text, or None. Mappings that share no key may be split by `---`."""
    documents = parse_documents(text, **limits)
    if len(documents) < 2:
        return documents[0] if documents else None
    found, hint = f"found {len(documents)} documents", "keep one, without `---`"
    merged: dict[Any, Any] = {}
    for document in documents:
        if not isinstance(document, dict):
            raise InputError(found, hint=hint)
        for key in document:
            if key in merged:
                raise InputError(f"{found}, and the key {key!r:.40} appears twice", hint=hint)
        merged |= document
    return merged


def _read_up_to(file: IO[bytes], limit: int) -> bytearray | None:
    """None if there is more. In pieces, since `read(limit)` would reserve it all at once."""
    if os.fstat(file.fileno()).st_size > limit:
        return None
    data = bytearray()
    while chunk := file.read(_CHUNK):
        data += chunk
        if len(data) > limit:
            return None
    return data


def _parse_json(text: str) -> list[Any]:
    """One value, or several in a row as `jq` prints them."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            raise ValueError("duplicate key")
        return mapping

    decoder = json.JSONDecoder(object_pairs_hook=unique)
    documents, end = [], 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        document, end = decoder.raw_decode(text, space.end())
        if not isinstance(document, dict | list):
            raise ValueError("a stray value")
        documents.append(document)
    level = documents
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return documents
    raise _too_deep()


def _too_deep() -> InputError:
    return InputError(f"nested deeper than {MAX_DEPTH} levels", hint="flatten it")


def _check_events(text: str, most_written: int, most_aliased: int) -> None:
    """Refuse deep nesting, alias bombs and all but plain data, before anything is built."""
    open_nodes: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    values = written = aliased = 0
    for event in yaml.parse(text, _Parser):
        if (written := written + isinstance(event, yaml.NodeEvent)) > most_written:
            raise InputError(
                f"it has over {most_written} keys and values", hint="shorten it, or write JSON"
            )
        if (tag := getattr(event, "tag", None)) not in _PLAIN_TAGS:
            raise InputError(
                f"line {event.start_mark.line + 1 if event.start_mark else 1}: "
                f"the tag {str(tag).replace(_TAG, '!!')[:40]!r} is not plain data",
                hint="remove the tag, and write mappings, lists, text and numbers",
            )
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, values))
            sizes[event.anchor] = most_aliased + 1  # an alias inside its anchor never ends
            values += 1
            if len(open_nodes) > MAX_DEPTH:
                raise _too_deep()
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.AliasEvent):
            values += sizes.get(event.anchor, 1)
            aliased += sizes.get(event.anchor, 1)
            if aliased > most_aliased:
                raise InputError(
                    f"aliases expand to over {most_aliased} values", hint="use fewer aliases"
                )
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // _CHARACTERS_A_VALUE
            values += sizes[event.anchor]


class _Loader(_Parser):  # type: ignore[misc,valid-type]
    """Refuses duplicate keys. Dates, and numbers that YAML would misread, stay text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
                if key.value in seen:
                    raise InputError(
                        f"line {key.start_mark.line + 1}: the key {key.value!r} appears twice",
                        hint="keep one",
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        text = self.construct_scalar(node)
        if len(text) > _LONGEST_NUMBER or _NOT_A_NUMBER.match(text):
            return text
        if node.tag != f"{_TAG}int":
            return self.construct_yaml_float(node)
        number = self.construct_yaml_int(node)
        return _Bits(number) if text.startswith(("0x", "0b")) else number


_Loader.add_constructor(f"{_TAG}int", _Loader.construct_number)
_Loader.add_constructor(f"{_TAG}float", _Loader.construct_number)
_Loader.add_constructor(f"{_TAG}timestamp", _Loader.construct_yaml_str)
_Loader.add_constructor(f"{_TAG}value", _Loader.construct_yaml_str)  # a bare `=`
