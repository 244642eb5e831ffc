import pytest

from isolcpuset.host.owners import owner_of

UID = "0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0"
ESCAPED = UID.replace("-", "_")
ID = "ab" * 32
BURSTABLE = f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{ESCAPED}.slice"


@pytest.mark.parametrize(
    ("pod", "below"),
    [
        (f"/kubepods.slice/kubepods-pod{ESCAPED}.slice", f"cri-containerd-{ID}.scope"),
        (BURSTABLE, f"crio-{ID}.scope"),
        (BURSTABLE, f"crio-{ID}.scope/container"),
        (BURSTABLE, f"docker-{ID}.scope"),
        (f"/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod{ESCAPED}.slice", f"{ID}"),
        (f"/kubepods/pod{UID}", ID),
        (f"/kubepods/besteffort/pod{UID}", f"crio-{ID}"),
        (f"/kubelet/kubepods/burstable/pod{UID}", ID),
    ],
)
def test_pods_are_recognised_under_each_driver_and_runtime(pod, below):
    owner = owner_of(f"{pod}/{below}")
    assert (owner.pod_uid, owner.pod_cgroup, owner.container) == (UID, pod, ID)


@pytest.mark.parametrize(
    "outer",
    [
        "/user.slice/user-1000.slice/user@1000.service",
        "/user.slice/user-1000.slice",
        "/system.slice/delegated.service",
        f"/system.slice/docker-{ID}.scope",
        f"/docker/{ID}",
    ],
)
@pytest.mark.parametrize("inner", [BURSTABLE, f"/kubepods/pod{UID}"])
def test_a_pod_name_inside_someone_elses_cgroup_is_no_pod(outer, inner):
    assert owner_of(outer + inner).pod_uid is None


def test_a_pod_cannot_pass_for_another_by_nesting():
    nested = f"{BURSTABLE}/crio-{ID}.scope/kubepods.slice/kubepods-pod1234.slice"
    assert owner_of(nested).pod_uid == UID


def test_conmon_is_not_the_container():
    assert owner_of(f"{BURSTABLE}/crio-conmon-{ID}.scope").container is None


def test_a_service_is_neither():
    owner = owner_of("/system.slice/sshd.service")
    assert (owner.pod_uid, owner.container) == (None, None)
