"""Our formats as JSON Schemas, and as tables of keys. Both give each value's plainest spelling."""

import json
import pkgutil
from collections.abc import Iterator
from enum import Enum
from typing import Any

from msgspec import NODEFAULT, Struct, inspect

from hack.reference.markdown import code, table
from hack.reference.source import field_meaning
from isolcpuset.errors import Error
from isolcpuset.topology.cpuset import CpuSet

Schema = dict[str, Any]
PUBLISHED = {
    "request": "isolcpuset.api.request.Request",
    "gang": "isolcpuset.api.gang.GangSpec",
    "binder": "isolcpuset.manifests.config._File",
    "daemon": "isolcpuset.daemon.state.config.Config",
}
_DRAFT = "http://json-schema.org/draft-07/schema#"  # which editors know best
_CPU_LIST = {"title": "CPU list", "type": ["string", "integer", "array"]}


def schema_of(kind: inspect.Type) -> Schema:
    match kind:
        case inspect.Metadata(extra={"written": dict(schema)}):
            return schema
        case inspect.Metadata(extra={"written": written}) if written:
            return schema_of(inspect.type_info(written))
        case inspect.Metadata(type=inner, extra={"limit": limit}):
            return schema_of(inner) | {"maxItems": limit}
        case inspect.Metadata(type=inner):
            return schema_of(inner)
        case inspect.StructType():
            return _record(kind)
        case inspect.UnionType(types=types):
            each = [schema_of(t) for t in types if not isinstance(t, inspect.NoneType)]
            return {"anyOf": each} if each[1:] else each[0]
        case inspect.VarTupleType(item_type=item) | inspect.TupleType(item_types=(item, *_)):
            return {"type": "array", "items": schema_of(item)}
        case inspect.DictType(value_type=value):
            return {"type": "object", "additionalProperties": schema_of(value)}
        case inspect.EnumType(cls=cls):
            return {"enum": [member.value for member in cls]}
        case inspect.LiteralType(values=values):
            return {"enum": sorted(values)}
        case inspect.IntType() | inspect.FloatType():
            bounds = {"minimum": kind.ge, "maximum": kind.le}
            name = "integer" if isinstance(kind, inspect.IntType) else "number"
            return {"type": name} | {key: n for key, n in bounds.items() if n is not None}
        case inspect.StrType():
            return {"type": "string"}
        case inspect.BoolType():
            return {"type": "boolean"}
        case inspect.AnyType():
            return {"title": "any"}
        case inspect.CustomType(cls=cls) if cls is CpuSet:
            return _CPU_LIST
    raise Error(f"no schema for {kind}", hint="add a case to hack/reference/schemas.py")


def _record(kind: inspect.StructType) -> Schema:
    properties = {}
    for field in kind.fields:
        schema = dict(schema_of(field.type))
        if meaning := field_meaning(kind.cls, field.name):
            schema["description"] = meaning
        default = field.default.value if isinstance(field.default, Enum) else field.default
        if default not in (NODEFAULT, None, "", ()) and not isinstance(default, Struct | CpuSet):
            if "enum" in schema:
                default = next(each for each in schema["enum"] if str(each) == str(default))
            if default or not schema.get("minimum"):  # else it stands for a key that is left out
                schema["default"] = default
        properties[field.encode_name] = schema
    required = [field.encode_name for field in kind.fields if field.required]
    record = {"type": "object", "properties": properties, "additionalProperties": False}
    return record | ({"required": required} if required else {})


def _named(path: str) -> Schema:
    return schema_of(inspect.type_info(pkgutil.resolve_name(path)))


def published(name: str) -> str:
    schema = _named(PUBLISHED[name])
    for key, field, _ in _fields(schema, ""):
        if "description" not in field:
            raise Error(f"{name}: {key} has no meaning", hint="write it in a `#:` line above it")
    return json.dumps({"$schema": _DRAFT, **schema}, indent=2) + "\n"


def keys(path: str) -> str:
    """Of a format that people write."""

    def default(schema: Schema) -> str:
        value = schema.get("default")
        return "" if value is None else code(json.dumps(value).replace('"', ""))

    rows = (
        (
            code(key),
            _spelled(each),
            "required" if needed else default(each),
            each.get("description", ""),
        )
        for key, each, needed in _fields(_named(path), "")
    )
    return table(("Key", "Value", "Default", "Meaning"), rows)


def stored_keys(path: str, depth: str = "9") -> str:
    """Of a format that our programs write."""
    rows = (
        (
            code(key) + " (required)" * needed,
            _spelled(each, bounds=False),
            each.get("description", ""),
        )
        for key, each, needed in _fields(_named(path), "")
        if key.count(".") < int(depth)
    )
    return table(("Key", "Value", "Meaning"), rows)


def _fields(schema: Schema, path: str) -> Iterator[tuple[str, Schema, bool]]:
    """Each key's path and schema, and whether it is required."""
    for option in schema.get("anyOf", ()):
        yield from _fields(option, path)
    if "items" in schema:
        yield from _fields(schema["items"], f"{path}[]")
    if schema.get("additionalProperties"):
        yield from _fields(schema["additionalProperties"], f"{path}.*")
    for name, field in schema.get("properties", {}).items():
        key = f"{path}.{name}".removeprefix(".")
        yield key, field, name in schema.get("required", ())
        yield from _fields(field, key)


def _spelled(schema: Schema, *, bounds: bool = True) -> str:
    match schema:
        case {"title": str(title)}:
            return title
        case {"enum": options}:
            return code(*options)
        case {"anyOf": options}:
            return " or ".join(_spelled(each, bounds=bounds) for each in options)
        case {"minimum": least, "maximum": most} if bounds:
            return code(least) if least == most else f"{least} to {most}"
    kinds = schema["type"]
    return " or ".join(kinds) if isinstance(kinds, list) else str(kinds)
