import json

import pytest

from isolcpuset.api.allocation import parse_allocation
from isolcpuset.errors import InputError

CONTRACT = """{"version": 1,
 "groups": [{"name": "uplink", "numa": [0], "cpus": "2-8", "idle": "22-28",
             "gpus": [{"index": 0, "uuid": "GPU-6f1c"}],
             "nics": [{"name": "ens1f0", "vf": "0000:1b:00.2", "rx": 15, "tx": 50}],
             "hugepages": {"1Gi": "4Gi"}}],
 "helpers": {"cpus": "9,29"}}"""


def test_the_documented_form_is_written_back_unchanged():
    allocation = parse_allocation(CONTRACT)
    assert allocation.to_json() == json.dumps(json.loads(CONTRACT), separators=(",", ":"))
    assert str(allocation.held_cpus()) == "2-9,22-29"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "unreadable"),
        ("[]", "unreadable"),
        ("{}", "version"),
        ('{"version": 2}', "version 2"),
        (CONTRACT.replace("2-8", "8-2"), "backwards"),
        (CONTRACT.replace("15", "-15"), "rx"),
        (CONTRACT.replace("4Gi", "lots"), "not a quantity"),
    ],
)
def test_a_bad_allocation_is_refused(text, words):
    with pytest.raises(InputError, match=words):
        parse_allocation(text)
