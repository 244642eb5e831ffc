"""The configuration file of the binder, which `simulate` and `explain` read too."""

from collections import Counter
from pathlib import Path

from msgspec import Struct

from isolcpuset.api.request import MAX_GPUS
from isolcpuset.errors import InputError
from isolcpuset.manifests.binder_settings import BinderSettings, binder_settings
from isolcpuset.manifests.networks import Networks, read_networks
from isolcpuset.parsing.fields import Field
from isolcpuset.parsing.reader import parse_document, read_text
from isolcpuset.placement.hardware.partitions import BUILT_IN, Table
from isolcpuset.placement.model.selectors import LabelSelector, Requirement
from isolcpuset.placement.model.settings import DEFAULTS, Ranking, Reservation, Settings
from isolcpuset.placement.plugins.objectives import RESOURCES

MAX_BYTES = 1 << 20
MAX_ENTRIES = 1024
_PLACEMENT_KEYS = (
    *("ranking", "resources", "primeResource", "nicShare", "minNicGbps", "gpuQuietSeconds"),
    *("partitionTables", "reservations"),
)
_TABLE_HINT = "list each partition's GPU indexes, as [[0, 1], [2, 3], [0], [1], [2], [3]]"


class Config(Struct, frozen=True):
    placement: Settings = DEFAULTS
    binder: BinderSettings = BinderSettings()
    networks: Networks = Networks()


def load_config(path: Path | str | None) -> Config:
    if path is None:
        return Config()
    text = read_text(path, limit=MAX_BYTES)
    try:
        fields = Field(parse_document(text)).record(
            "version", "binder", "networks", *_PLACEMENT_KEYS
        )
        if fields["version"].text() not in (None, "1"):
            raise fields["version"].expected("1", hint="this release reads version 1")
        return Config(
            _settings(fields), binder_settings(fields["binder"]), read_networks(fields["networks"])
        )
    except InputError as error:
        raise error.within(str(path)) from error


def _settings(fields: dict[str, Field]) -> Settings:
    named = fields["partitionTables"].entries(hint="write name: [[0, 1], [2, 3]]")
    tables = {name.text() or "": _table(table) for name, table in named}
    sizes = {len(gpus) for table in (BUILT_IN | tables).values() for gpus in table}
    items = fields["reservations"].items(limit=MAX_ENTRIES, hint="write a list of reservations")
    reservations = tuple(_reservation(item, sizes) for item in items)
    for name, count in Counter(each.name for each in reservations).items():
        if count > 1:
            raise fields["reservations"].error(f"{name!r} is used twice", hint="give each its own")
    resources = DEFAULTS.resources
    if fields["resources"].value is not None:
        resources = fields["resources"].count(limit=len(RESOURCES))
    if not resources:
        raise fields["resources"].expected(f"1 to {len(RESOURCES)}", hint="the default is 2")
    return Settings(
        ranking=Ranking(fields["ranking"].choice([ranking.value for ranking in Ranking])),
        resources=resources,
        prime_resource=fields["primeResource"].count(limit=len(RESOURCES) - 1),
        nic_share=fields["nicShare"].number(DEFAULTS.nic_share, least=0.01, most=1),
        min_nic_gbps=fields["minNicGbps"].bits_per_second() / 10**9,
        gpu_quiet_seconds=fields["gpuQuietSeconds"].number(0, most=86400),
        partition_tables=tables,
        reservations=reservations,
    )


def _table(field: Field) -> Table:
    partitions = []
    for item in field.items(limit=MAX_ENTRIES, hint=_TABLE_HINT):
        gpus = [gpu.count(limit=MAX_GPUS) for gpu in item.items(limit=MAX_GPUS, hint=_TABLE_HINT)]
        if not gpus or len(set(gpus)) < len(gpus):
            raise item.error("a partition is empty, or repeats a GPU", hint=_TABLE_HINT)
        partitions.append(tuple(sorted(gpus)))
    if not partitions:
        raise field.error("the table is empty", hint=_TABLE_HINT)
    return tuple(dict.fromkeys(partitions))


def _reservation(item: Field, sizes: set[int]) -> Reservation:
    fields = item.record("name", "size", "count", "owners", "namespaces", "nodeSelector")
    for key in ("name", "size", "count"):
        if fields[key].text() in (None, "", "0"):
            raise fields[key].error("is missing or 0", hint="give name, size, count and owners")
    if (size := fields["size"].count(limit=MAX_GPUS)) not in sizes:
        raise fields["size"].error(
            f"no table has a partition of {size}", hint=f"the sizes are {sorted(sizes)}"
        )
    reservation = Reservation(
        name=fields["name"].text() or "",
        size=size,
        count=fields["count"].count(limit=1_000_000),
        owners=_selector(fields["owners"]),
        namespaces=_words(fields["namespaces"]),
        node_selector=_labels(fields["nodeSelector"]),
    )
    if reservation.owners == LabelSelector() and not reservation.namespaces:
        raise item.error("every pod would own it", hint="add owners: {matchLabels: {team: a}}")
    return reservation


def _selector(field: Field) -> LabelSelector:
    fields = field.record("matchLabels", "matchExpressions")
    rules = []
    for item in fields["matchExpressions"].items(limit=MAX_ENTRIES, hint="write a list of rules"):
        rule = item.record("key", "operator", "values")
        if not (rule["key"].text() and rule["operator"].text()):
            raise item.error("key or operator is missing", hint="write {key: a, operator: Exists}")
        operator = rule["operator"].choice(("In", "NotIn", "Exists", "DoesNotExist"))
        rules.append(Requirement(rule["key"].text() or "", operator, _words(rule["values"])))
    return LabelSelector(_labels(fields["matchLabels"]), tuple(rules))


def _labels(field: Field) -> dict[str, str]:
    """YAML reads an unquoted `true` as a boolean, which Python would spell `True`."""
    return {
        key.text() or "": str(v.value).lower() if isinstance(v.value, bool) else v.text() or ""
        for key, v in field.entries(hint="write key: value")
    }


def _words(field: Field) -> tuple[str, ...]:
    return tuple(item.text() or "" for item in field.items(limit=MAX_ENTRIES, hint="write [a, b]"))
