import random
import re

import libconf
import pytest

from isolcpuset.api.request import parse_request
from isolcpuset.errors import InputError
from isolcpuset.placement.cache.cache import Placement
from isolcpuset.placement.cycle.schedule import schedule
from isolcpuset.translators import plugins
from isolcpuset.translators.applications import source_of, translate
from tests.placement.machines import cache_of, node, pod
from tests.translators.nhd_example import DATA_PLANE, EXAMPLE, TRIAD, V, cores_of, server

TYPE, REQUEST, CONFIG = (f"isolcpuset.io/{key}" for key in ("config-type", "request", "config"))
NETWORKS = "k8s.v1.cni.cncf.io/networks"
ASKS = "{groups: [{name: a.b, cpus: 3, gpus: 2, nics: [{rx: 1}]}], helpers: {cpus: 1}}"
TEMPLATE = {TYPE: "template", REQUEST: ASKS}


def read(text, annotations=TRIAD):
    return translate(source_of(annotations, ["app"]), {"app.cfg": text}, annotations)


def bind(text, annotations=TRIAD, topology=None, labels=DATA_PLANE, **spec):
    """The Binding's annotations, or None if the node does not fit."""
    application, host = (
        read(text, annotations),
        node("n", topology or server(), extra_labels=labels),
    )
    outcome = schedule(cache_of(host), application.apply(pod(**spec)))
    if not isinstance(outcome, Placement):
        return None
    return application.annotations(outcome.allocation, host)


def filled(text, **options):
    return libconf.loads(bind(text, **options)[f"{V}nhd_config"])


def test_the_example_as_a_request():
    assert read(EXAMPLE).apply(pod()).request == parse_request("""
        groups: [{name: demod0, cpus: 8, gpus: 2, nics: [{rx: 15, tx: 50}], align: pcie,
                  hugepages: {1Gi: 4Gi}}]
        helpers: {cpus: 2, smt: true}
        gpuModel: V100""")


def test_the_example_filled_in():
    written = bind(EXAMPLE, TRIAD | {f"{V}nhd_gpu_devices.nvidia2": "7"})
    config = libconf.loads(written.pop(f"{V}nhd_config"))
    data, helper, misc = cores_of(config)
    (numa,) = {cpu % 20 // 10 for cpu in [*data, helper]}
    assert (len(data), len({cpu % 20 for cpu in [*data, helper, *misc]})) == (7, 9)
    assert misc[1] == misc[0] + 20
    assert (config.Mgmt.vlan, config.Demod[0].vlan) == (312, 312)
    assert [gpu - 2 * numa for _, gpu in config.Demod[0].dp[0].gpu_map] == [0, 0, 1]
    assert config.TopologyCfg == libconf.loads(EXAMPLE).TopologyCfg
    (port,) = config.Network_Config
    assert (port.mac, port.gwIps) == (f"0C:42:A1:00:00:0{numa}", ["10.3.12.1"])
    assert (port.rxCores + port.txCores, port.rx_mbufs, port.ts_group) == (data[:2], [4096], True)
    assert written == {
        f"{V}nhd_gpu_devices.nvidia0": str(2 * numa),
        f"{V}nhd_gpu_devices.nvidia1": str(2 * numa + 1),
        f"{V}nhd_gpu_devices.nvidia2": "",
        NETWORKS: f"eth{numa}@eth{numa}",
    }


def test_gpus_are_counted_over_the_whole_pod():
    config = libconf.loads(EXAMPLE)
    config["Demod"] *= 2
    written = bind(libconf.dumps(config))
    assert {written[f"{V}nhd_gpu_devices.nvidia{n}"] for n in range(4)} == set("0123")
    assert sorted(written[NETWORKS].split(",")) == ["eth0@eth0", "eth1@eth1"]


def test_with_smt_helpers_share_no_core_with_the_data_path():
    data, helper, _ = cores_of(filled(EXAMPLE.replace("smt = false", "smt = true")))
    assert (len(set(data)), len({cpu % 20 for cpu in data})) == (7, 4)
    assert helper % 20 not in {cpu % 20 for cpu in data}


def test_nic_cores_on_a_vf():
    text = """Hugepages_GB = 0; Tap = ({ r = [0, 0]; rs = [1.0, 2.5]; t = [0L, 0L]; ts = [0, 4]; });
        TopologyCfg = { cpu_arch = "ANY"; map_type = "NUMA"; kni_vlan = "vlan"; ext_cores = [];
          mod_defs = ({ module = "Tap"; nic_cores = ("r", "rs", "t", "ts", false); }); };"""
    assert read(text).apply(pod()).request == parse_request(
        "groups: [{cpus: 4, nics: [{rx: 3.5, tx: 4}]}]"
    )
    config = filled(text)
    (tap,), (port,) = config.Tap, config.Network_Config
    assert (port.rxCores, port.txCores, config.vlan) == (tap.r, tap.t, 312)
    assert len({*tap.r, *tap.t}) == 4
    assert NETWORKS not in bind(text, topology=server(vfs=2))


@pytest.mark.parametrize(
    ("model", "arch"),
    [
        ("Intel(R) Xeon(R) CPU E5-2680 v3 @ 2.50GHz", "HASWELL"),
        ("Intel(R) Xeon(R) CPU E5-2697A v4 @ 2.60GHz", "BROADWELL"),
        ("Intel(R) Xeon(R) Gold 6148 CPU @ 2.40GHz", "SKYLAKE"),
        ("Intel(R) Xeon(R) Platinum 8380HL CPU @ 2.90GHz", "COOPER_LAKE"),
        ("Intel(R) Xeon(R) Gold 6338N CPU @ 2.20GHz", "ICE_LAKE"),
        ("AMD EPYC 7302 16-Core Processor", None),
        (None, None),
    ],
)
def test_cpu_arch_is_enforced(model, arch):
    for asked in ("HASWELL", "BROADWELL", "SKYLAKE", "COOPER_LAKE", "ICE_LAKE"):
        fits = bind(EXAMPLE.replace("ANY", asked), topology=server(cpu_model=model))
        assert bool(fits) == (asked == arch)


def test_gpu_type_is_enforced():
    for asked in ("V100", "1080", "1080Ti"):
        for model in ("GTX 1080", "GTX 1080 Ti"):
            fits = bind(EXAMPLE.replace("V100", asked), topology=server(model))
            assert bool(fits) == (asked == model[4:].replace(" ", ""))


def test_a_node_needs_its_data_plane_and_the_pods_own_affinity():
    for key, value in [("DATA_PLANE_VLAN", "x"), ("DATA_DEFAULT_GW", "")]:
        assert not bind(EXAMPLE, labels=DATA_PLANE | {key: value})
    assert not bind(EXAMPLE, labels={})
    for name in ("n", "other", None):
        rule = {"key": "metadata.name", "operator": "In", "values": [name]}
        terms = {"nodeSelectorTerms": [{"matchFields": [rule] if name else []}]}
        own = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        assert bool(bind(EXAMPLE, affinity=own)) == (name == "n")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("Demod = (", "Demod = = (", "line 6: unexpected '='"),
        ("GB = 4", "GB = -1", "Hugepages_GB: out of range"),
        ("GB = 4", "GB = 1e999", "line 1: cannot read"),
        ("GB = 4", "GB = 4; x = 0x" + "f" * 9000, "line 1: cannot read"),
        ("GB = 4", "GB = " + "(" * 5000, "nested deeper"),
        ("GB = 4", "GB = [" + "0," * 9000, "tokens"),
        ("GB = 4", "GB = 4 #" + "x" * 70000, "too long"),
        ("GB = 4", 'GB = 4; x = [1, "a"]', "mixes types"),
        ('"ANY"', '"ZEN"', "TopologyCfg.cpu_arch: unknown value 'ZEN'; use ANY"),
        ("cores[1]", "cores[2]", "Mgmt.cores: has no entry 2"),
        ("cores[1]", "cores[0]", "names it twice"),
        ("cores[1]", "__class__", "is no path"),
        ("log_core = 0;", "", "Demod[0].log_core: missing"),
        ("[15]", "[15, 1]", "differ in length"),
        ("(0, 1)", "(0)", "gpu_map[2]: is no pair"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_place(old, new, said):
    with pytest.raises(InputError, match=f"ConfigMap app, key app.cfg: .*{re.escape(said)}"):
        read(EXAMPLE.replace(old, new))


def test_an_include_is_never_opened(tmp_path):
    (tmp_path / "rest.cfg").write_text(EXAMPLE)
    with pytest.raises(InputError, match="line 2: @include is not followed"):
        read(f'a = 1;\n@include "{tmp_path}/rest.cfg"\n')


def test_a_damaged_file_is_refused_or_filled_in():
    rng, words = random.Random(1), re.findall(r'"[^"]*"|\w+|\S', EXAMPLE)
    values = [n for n, word in enumerate(words) if word[0] in '"0123456789']
    others = [*words, "()", "[]", "{}", "1.5", "-1", "9" * 400, '"\\xZZ"', "010", "."]
    refused = 0
    for _ in range(300):
        damaged = list(words)
        damaged[rng.choice(values)] = rng.choice(others)
        try:
            bind(" ".join(damaged))
        except InputError:
            refused += 1
    assert 0 < refused < 300


@pytest.mark.parametrize(
    ("annotations", "volumes", "data", "said"),
    [
        ({f"{V}cfg_type": "json"}, ["a"], {}, "unknown type 'json'"),
        (TRIAD, [], {}, "no ConfigMap volume"),
        (TRIAD, ["a"], {}, "holds no text"),
        (TRIAD, ["a"], {"z": EXAMPLE, "b": ""}, "key b: TopologyCfg: missing"),
        (TRIAD | {REQUEST: ASKS}, ["a"], {"k": EXAMPLE}, f"remove {REQUEST}"),
        ({TYPE: "template"}, ["a"], {"k": ""}, f"add {REQUEST}"),
        (TEMPLATE, ["a"], {"k": "", "l": ""}, "several keys"),
        (TEMPLATE | {"isolcpuset.io/config-key": "l"}, ["a"], {"k": ""}, "no key 'l'"),
        (TEMPLATE | {"isolcpuset.io/config-map": "b"}, ["a"], {}, "no volume of the pod"),
    ],
)
def test_a_bad_source(annotations, volumes, data, said):
    with pytest.raises(InputError, match=said):
        translate(source_of(annotations, volumes), data, annotations)


def test_a_template():
    facts = "cpus cpu_list cpu_mask cpu[2] numa gpus gpu[1] gpu[1].uuid nic[0].name nic[0].mac"
    text = " ".join(f"{{{{ a.b.{fact} }}}}" for fact in facts.split())
    topology = server(isolated="1-4,21-24")
    assert bind(text + " $HOME \\{{x}} {{helpers.cpus}}", TEMPLATE, topology) == {
        CONFIG: "1-3 1,2,3 0xe 3 0 0,1 1 GPU-1 eth0 0c:42:a1:00:00:00 $HOME {{x}} 4"
    }


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{{ a.b.cpsu }}", "unknown placeholder 'a.b.cpsu'; did you mean a.b.cpus?"),
        ("{{ a.b.cpu[3] }}", "a.b.cpu[3] is beyond the 3"),
        ("{{ helpers.gpus }}", "unknown placeholder"),
        ("{{ a.b.cpus", "{{ is not closed"),
    ],
)
def test_a_bad_placeholder_is_refused_before_placement(text, said):
    with pytest.raises(InputError, match=f"line 2: {re.escape(said)}"):
        read(f"first\n{text}", TEMPLATE)


def test_the_pods_annotations_stay_within_the_limit():
    with pytest.raises(InputError, match="256 KiB"):
        bind("x" * 60_000, TEMPLATE | {"note": "y" * 205_000})


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    (tmp_path / "workers_format.py").write_text(
        "def request(text): return {'groups': [{'cpus': int(text)}]}\n"
        "def fill(text, allocation):\n"
        "    if text == '3': raise SystemExit('no')\n"
        "    return allocation['groups'][0]['cpus'] if text == '2' else None\n"
    )
    (info := tmp_path / "workers-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: workers\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[isolcpuset.translators]\nworkers = workers_format\nbroken = workers_format:absent\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    plugins.installed.cache_clear()
    yield {TYPE: "workers"}
    plugins.installed.cache_clear()


def test_a_plugin(plugin):
    assert bind("2", plugin, server(isolated="4-5,24-25")) == {CONFIG: "4-5"}
    faults = {"x": "ValueError", "0": "asks for nothing", "1": "not str", "3": "SystemExit"}
    for text, said in faults.items():
        with pytest.raises(InputError, match=f"translator workers.*{said}"):
            bind(text, plugin)
    with pytest.raises(InputError, match="translator broken failed"):
        read("2", {TYPE: "broken"})
