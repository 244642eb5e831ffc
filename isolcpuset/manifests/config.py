"""The configuration file of the binder, which `simulate` and `explain` read too."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, convert, field

from isolcpuset.api.gang import LABEL_KEY
from isolcpuset.api.request import MAX_GPUS
from isolcpuset.api.resources import RESOURCE_NAME
from isolcpuset.errors import InputError, within
from isolcpuset.manifests.binder_settings import BinderSettings
from isolcpuset.manifests.networks import Networks, NetworksSection, read_networks
from isolcpuset.parsing import spelling, values
from isolcpuset.parsing.reader import parse_document, read_text
from isolcpuset.parsing.spelling import FieldError, text
from isolcpuset.parsing.values import Record, Text, choice, listed, matching, number, pairs, read_by
from isolcpuset.placement.hardware.partitions import Table
from isolcpuset.placement.model.settings import DEFAULTS, HoldPolicy, Ranking, Settings
from isolcpuset.placement.plugins.objectives import RESOURCES

#: A settings file.
MAX_BYTES = 1 << 20
MAX_ENTRIES = 1024
#: Network levels.
MAX_LEVELS = 16
_TABLE_HINT = "list each partition's GPU indexes, as [[0, 1], [2, 3], [0], [1], [2], [3]]"


class Config(Struct, frozen=True):
    placement: Settings = DEFAULTS
    binder: BinderSettings = BinderSettings()
    networks: Networks = Networks()


def load_config(path: Path | str | None) -> Config:
    if path is None:
        return Config()
    return parse_config(read_text(path, limit=MAX_BYTES), path)


def parse_config(content: str, source: object) -> Config:
    with within(source):
        file = spelling.read(parse_document(content), _File)
    return Config(convert(file, Settings, from_attributes=True), file.binder, file.networks)


def _label(key: object, value: object) -> tuple[str, str]:
    """YAML reads an unquoted `true` as a boolean, which Python would spell `True`."""
    return text(key), str(value).lower() if isinstance(value, bool) else text(value)


def _table(name: object, value: object) -> tuple[str, Table]:
    if not (partitions := spelling.read(value, _Table)):
        raise InputError("the table is empty", hint=_TABLE_HINT)
    for index, gpus in enumerate(partitions):
        if not gpus or len(set(gpus)) < len(gpus):
            raise FieldError("a partition is empty, or repeats a GPU", index, hint=_TABLE_HINT)
    return text(name), tuple(dict.fromkeys(tuple(sorted(gpus)) for gpus in partitions))


def _hold_policy(value: object) -> str:
    """YAML reads `off` as a boolean."""
    if (flag := spelling.flag(text(value))) is None:
        return values.choose(value, HoldPolicy)
    return (DEFAULTS.holds if flag else HoldPolicy.NONE).value


def _not_zero(kind: object) -> Meta:
    def rule(value: object) -> object:
        if text(value) in ("", "0"):
            raise InputError("is missing or 0", hint="give name, size, count and owners")
        return spelling.read(value, kind)

    return read_by(rule, kind)


_RESOURCE = matching(f"({RESOURCE_NAME})?", "an extended resource", "write it as nvidia.com/gpu")
_VERSION = matching("1", "1", "this release reads version 1", {"enum": [1]})
_LIST = listed(MAX_ENTRIES, "write a list, with `- ` before each entry")
_Partition = Annotated[
    tuple[Annotated[int, values.count(MAX_GPUS)], ...], listed(MAX_GPUS, _TABLE_HINT)
]
_Table = Annotated[tuple[_Partition, ...], listed(MAX_ENTRIES, _TABLE_HINT)]
_Tables = Annotated[dict[str, Table], pairs(_table, "write name: [[0, 1], [2, 3]]", _Table)]
_Words = Annotated[tuple[Text, ...], listed(MAX_ENTRIES, "write [a, b]")]
_Level = Annotated[str, matching(LABEL_KEY, "a node label", "write it as example.com/rack")]
_Levels = Annotated[tuple[_Level, ...], listed(MAX_LEVELS, "list node labels, the widest first")]
_Labels = Annotated[dict[str, str], pairs(_label, "write key: value")]


class _Rule(Record, frozen=True):
    #: A pod label.
    key: Text
    #: As in Kubernetes.
    operator: Annotated[str, choice("In", "NotIn", "Exists", "DoesNotExist")]
    #: For `In` and `NotIn`.
    values: _Words = ()


class _Owners(Record, frozen=True):
    #: Labels that an owner has.
    match_labels: _Labels = field(default_factory=dict)
    #: Further rules on its labels.
    match_expressions: Annotated[tuple[_Rule, ...], _LIST] = ()


class _Reservation(Record, frozen=True):
    #: Unique.
    name: Annotated[str, _not_zero(Text)]
    #: GPUs a partition.
    size: Annotated[int, values.count(MAX_GPUS, least=1)]
    #: Partitions.
    count: Annotated[int, _not_zero(Annotated[int, values.count(1_000_000, least=1)])]
    #: The pods that may use it.
    owners: _Owners = _Owners()
    #: Of the owners, since anyone can label a pod.
    namespaces: _Words = ()
    #: Labels of the nodes that it may use.
    node_selector: _Labels = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.owners == _Owners() and not self.namespaces:
            raise InputError("every pod would own it", hint="add owners: {matchLabels: {team: a}}")


class _File(Record, frozen=True):
    #: Of this format.
    version: Annotated[str, _VERSION] = "1"
    #: How the process runs.
    binder: BinderSettings = BinderSettings()
    #: How granted NICs are named to Multus, or `off` to add no entries.
    networks: Annotated[Networks, read_by(read_networks, bool | NetworksSection)] = Networks()
    #: Which node is preferred.
    ranking: Annotated[Ranking, choice(*Ranking)] = DEFAULTS.ranking
    #: How many of `cpu`, `memory`, `pods`, GPUs and `ephemeral-storage` `A_BINPACK` weighs.
    resources: Annotated[int, values.count(len(RESOURCES), least=1)] = DEFAULTS.resources
    #: Which of those, from 0, `LOAD_BALANCE` and `CONSOLIDATE` weigh.
    prime_resource: Annotated[int, values.count(len(RESOURCES) - 1)] = 0
    #: The share of a NIC's line rate that may be booked.
    nic_share: Annotated[float, number(0.01, 1, default=DEFAULTS.nic_share)] = DEFAULTS.nic_share
    #: Slower NICs are not offered.
    min_nic_gbps: Annotated[
        float, read_by(lambda value: values.rate(value) / 10**9, values.Rate)
    ] = 0
    #: A node takes no GPU pod for this long after a placement or a release. That can make a
    #: nomination lapse.
    gpu_quiet_seconds: Annotated[float, number(0, 86400, default=0)] = 0
    #: Another name for our GPUs, such as `nvidia.com/gpu`.
    gpu_resource: Annotated[str, _RESOURCE] = DEFAULTS.gpu_resource
    #: A pod waits if its annotation asks for hardware that its resources do not count.
    counted_only: values.Flag = False
    #: By name, each partition's GPU indexes, as `{pairs: [[0, 1], [2, 3], [0], [1], [2], [3]]}`.
    partition_tables: _Tables = field(default_factory=dict)
    #: GPU partitions that only their owners may use.
    reservations: Annotated[tuple[_Reservation, ...], _LIST] = ()
    #: Node labels, the widest first. By default those of topograph, GKE, AWS and
    #: `nvidia.com/gpu.clique` that the nodes carry.
    network_levels: _Levels | None = None
    #: Who may use the hardware that is held for the longest waiter.
    holds: Annotated[HoldPolicy, read_by(_hold_policy, HoldPolicy)] = DEFAULTS.holds

    def __post_init__(self) -> None:
        names = Counter(each.name for each in self.reservations)
        for each in self.reservations:
            if names[each.name] > 1:
                problem = f"{each.name!r} is used twice"
                raise FieldError(problem, "reservations", hint="give each its own")
