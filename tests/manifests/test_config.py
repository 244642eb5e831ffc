import pytest

from isolcpuset.errors import InputError
from isolcpuset.manifests.config import load_config
from isolcpuset.placement.model.settings import Ranking, Settings

GOOD = """
ranking: LOAD_BALANCE
resources: 4
primeResource: 3
nicShare: 0.5
minNicGbps: 11
gpuQuietSeconds: 30
partitionTables:
  ring: [[0, 1], [2, 3]]
reservations:
  - {name: training, size: 4, count: 2, owners: {matchLabels: {team: train}}, namespaces: [lab]}
"""
RESERVATION = "{name: a, size: 4, count: 1, owners: {matchLabels: {a: b}}}"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "config.yaml").write_text(text)
        return load_config(tmp_path / "config.yaml").placement

    return load


def reservation(old, new):
    return f"reservations: [{RESERVATION.replace(old, new)}]"


def test_no_file_and_an_empty_one_give_the_defaults(load):
    assert load_config(None).placement == load("") == load("{}") == Settings()


def test_every_key_is_read(load):
    read = load(GOOD)
    assert (read.ranking, read.resources, read.prime_resource) == (Ranking("LOAD_BALANCE"), 4, 3)
    assert (read.nic_share, read.min_nic_gbps, read.gpu_quiet_seconds) == (0.5, 11, 30)
    assert read.partition_tables == {"ring": ((0, 1), (2, 3))}
    [held] = read.reservations
    assert (held.name, held.size, held.count, held.namespaces) == ("training", 4, 2, ("lab",))
    assert held.owners.match_labels == {"team": "train"}


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[1]", "config.yaml"),
        ("ranking: [", "config.yaml"),
        ("rankin: holes", "ranking"),
        ("ranking: hole", "holes"),
        ("resources: 0", "resources"),
        ("resources: 6", "resources"),
        ("primeResource: 5", "primeResource"),
        ("nicShare: 0", "nicShare"),
        ("nicShare: 90", "nicShare"),
        ("nicShare: .nan", "nicShare"),
        ("nicShare: true", "nicShare"),
        ("minNicGbps: -1", "minNicGbps"),
        ("gpuQuietSeconds: .inf", "gpuQuietSeconds"),
        ("gpuQuietSeconds: soon", "gpuQuietSeconds"),
        ("partitionTables: [[0]]", "partitionTables"),
        ("partitionTables: {ring: []}", "ring"),
        ("partitionTables: {ring: [[]]}", "ring"),
        ("partitionTables: {ring: [0, 1]}", "ring"),
        ("partitionTables: {ring: [[0, 0]]}", "ring"),
        ("partitionTables: {ring: [[-1]]}", "ring"),
        (reservation("size: 4", "size: 0"), "size"),
        (reservation("count: 1", "count: -1"), "count"),
        (reservation("owners", "owner"), "owners"),
        (reservation("matchLabels", "matchLabel"), "matchLabels"),
        (reservation("name: a, ", ""), "name"),
        (f"reservations: [{RESERVATION}, {RESERVATION}]", "twice"),
    ],
)
def test_a_bad_file_is_refused_with_the_key_at_fault(load, text, named):
    with pytest.raises(InputError) as caught:
        load(text)
    assert named in f"{caught.value.message} {caught.value.hint}"


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="absent"):
        load_config(tmp_path / "absent.yaml")
