"""What an operator can choose about placement."""

from collections.abc import Mapping
from enum import Enum

from msgspec import Struct

from isolcpuset.api.resources import GPU
from isolcpuset.placement.hardware.partitions import BUILT_IN, Table
from isolcpuset.placement.model.selectors import LabelSelector


class Ranking(Enum):
    HOLES = "holes"
    FIRST_FIT = "first-fit"
    MOST_ALLOCATED = "most-allocated"
    LEAST_ALLOCATED = "least-allocated"
    A_BINPACK = "A_BINPACK"
    LOAD_BALANCE = "LOAD_BALANCE"
    CONSOLIDATE = "CONSOLIDATE"


class HoldPolicy(Enum):
    BACKFILL = "backfill"
    STRICT = "strict"  # held hardware stays idle
    NONE = "none"


class Reservation(Struct, frozen=True):
    """`count` partitions of `size` GPUs, which only pods that match `owners` may use."""

    name: str
    size: int
    count: int
    owners: LabelSelector
    namespaces: tuple[str, ...] = ()  # of the owners; empty is any
    node_selector: dict[str, str] = {}

    def is_for(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return namespace in (self.namespaces or (namespace,)) and self.owners.matches(labels)


class Settings(Struct, frozen=True, kw_only=True):
    ranking: Ranking = Ranking.HOLES
    resources: int = 2  # how many of `objectives.RESOURCES` count in A_BINPACK
    prime_resource: int = 0
    nic_share: float = 0.9  # of a NIC's line rate that may be booked, each way
    min_nic_gbps: float = 0
    gpu_quiet_seconds: float = 0
    gpu_resource: str = GPU
    counted_only: bool = False
    partition_tables: dict[str, Table] = {}
    reservations: tuple[Reservation, ...] = ()
    network_levels: tuple[str, ...] | None = None  # widest first; None for the well-known ones
    holds: HoldPolicy = HoldPolicy.BACKFILL

    def table(self, name: str) -> Table | None:
        return self.partition_tables.get(name) or BUILT_IN.get(name.lower())


DEFAULTS = Settings()
