import pytest
from msgspec.structs import astuple

from isolcpuset.errors import InputError
from isolcpuset.manifests.config import load_config


@pytest.fixture
def load(tmp_path):
    def read(section):
        (tmp_path / "config.yaml").write_text(f"binder: {{{section}}}")
        return astuple(load_config(tmp_path / "config.yaml").binder)

    return read


def test_defaults(load):
    names = ("isolcpuset",)
    assert load("") == (names, True, None, "text", "info", "isolcpuset-binder", None, 15, None)


def test_every_key(load):
    section = "preemption: false, listen: '[::1]:90', logFormat: JSON, logLevel: debug"
    section += ", schedulerNames: [a, b], statistics: ':45655'"
    settings = load(section + ", lease: {name: a.b, namespace: ops, seconds: 4}")
    assert settings == (
        ("a", "b"),
        False,
        ("::1", 90),
        "json",
        "debug",
        "a.b",
        "ops",
        4,
        ("", 45655),
    )


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ("listen: 9090", "listen: expected HOST:PORT"),
        ("listen: 'a:65536'", "listen: expected HOST:PORT"),
        ("statistics: 45655", "statistics: expected HOST:PORT"),
        ("logFormat: xml", "logFormat: expected text or json"),
        ("preemption: maybe", "preemption: expected true or false"),
        ("lease: {seconds: 0}", "lease.seconds: expected a number from 2"),
        ("lease: {seconds: 2.5}", "lease.seconds: expected whole"),
        ("lease: {name: a/b}", "lease.name: expected a Kubernetes name"),
        ("lease: {namespace: a.b}", "lease.namespace: expected a Kubernetes name"),
        ("leese: {}", "leese: unknown key"),
    ],
)
def test_a_bad_value_is_named(load, section, words):
    with pytest.raises(InputError, match=f"binder.{words}"):
        load(section)
