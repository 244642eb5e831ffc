"""The choice of an accelerator, by the options that it gives. Nothing is booted."""

import pytest

from isolcpuset.errors import InputError
from rig import qemu


@pytest.mark.parametrize("environment", [{}, {"ISOLCPUSET_KVM": ""}, {"ISOLCPUSET_KVM": "0"}])
def test_the_guest_is_emulated_by_default(environment):
    assert dict(qemu.processor(environment))["-accel"].startswith("tcg")


def test_kvm_runs_the_same_processor():
    emulated = dict(qemu.processor({}))
    assert dict(qemu.processor({"ISOLCPUSET_KVM": "1"})) == emulated | {"-accel": "kvm"}


def test_an_unclear_setting_is_refused():
    with pytest.raises(InputError, match="ISOLCPUSET_KVM is 'no'"):
        qemu.processor({"ISOLCPUSET_KVM": "no"})
