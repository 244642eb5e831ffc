import pytest

from isolcpuset.errors import InputError
from isolcpuset.manifests.binder_settings import BinderSettings, LeaseSettings
from isolcpuset.manifests.config import load_config


@pytest.fixture
def load(tmp_path):
    def read(section):
        (tmp_path / "config.yaml").write_text(f"binder: {{{section}}}")
        return load_config(tmp_path / "config.yaml").binder

    return read


def test_defaults(load):
    settings = load("")
    assert settings == load("schedulerNames: [null], lease: null")
    assert (settings.scheduler_names, settings.preemption) == (("isolcpuset",), True)
    assert (settings.listen, settings.statistics) == (None, None)
    assert (settings.log_format, settings.log_level) == ("text", "info")
    assert settings.lease == LeaseSettings("isolcpuset-binder", None, 15)


def test_every_key(load):
    section = "preemption: false, listen: '[::1]:90', logFormat: JSON, logLevel: debug"
    section += ", schedulerNames: [a, b], statistics: ':45655'"
    settings = load(section + ", lease: {name: a.b, namespace: ops, seconds: 4}")
    assert settings == BinderSettings(
        scheduler_names=("a", "b"),
        preemption=False,
        listen=("::1", 90),
        statistics=("", 45655),
        log_format="json",
        log_level="debug",
        lease=LeaseSettings("a.b", "ops", 4),
    )


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ("listen: 9090", "listen: expected HOST:PORT"),
        ("listen: 'a:65536'", "listen: expected HOST:PORT"),
        ("statistics: 45655", "statistics: expected HOST:PORT"),
        ("logFormat: xml", "logFormat: expected text or json"),
        ("preemption: maybe", "preemption: expected true or false"),
        ("lease: {seconds: 0}", "lease.seconds: expected a whole number from 2"),
        ("lease: {seconds: 2.5}", "lease.seconds: expected a whole"),
        ("lease: {name: a/b}", "lease.name: expected a Kubernetes name"),
        ("lease: {namespace: a.b}", "lease.namespace: expected a Kubernetes name"),
        ("leese: {}", "leese: unknown key"),
    ],
)
def test_a_bad_value_is_named(load, section, words):
    with pytest.raises(InputError, match=f"binder.{words}"):
        load(section)
