"""The values of a group's `cpuPolicy`."""

from enum import Enum


class Policy(Enum):
    PACKED = "packed"
    PACKED_L3 = "packed-l3"
    SPREAD_CORES = "spread-cores"
    DISTRIBUTED = "distributed"
