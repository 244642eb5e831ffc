import yaml

from isolcpuset.api.annotations import (
    ALLOCATION_ANNOTATION,
    CONFIG_ANNOTATION,
    GPUS_ANNOTATION,
    GRANTED_TO_ANNOTATION,
)
from isolcpuset.binder.rights import RIGHTS, lease_rights
from isolcpuset.kube.rights import Right
from isolcpuset.manifests.handover import ACS_ANNOTATION
from isolcpuset.translators import nhd
from rig.accounts import DEPLOY


def test_the_binder_is_granted_what_it_checks_for_and_no_more():
    granted = set()
    for role in yaml.safe_load_all((DEPLOY / "rbac.yaml").read_text()):
        if role["metadata"]["name"] != "isolcpuset-binder":
            continue
        where = {"namespace": ns} if (ns := role["metadata"].get("namespace")) else {}
        for rule in role.get("rules", ()):
            granted |= {
                Right(verb, resource, group, **where, **named)
                for verb in rule["verbs"]
                for resource in rule["resources"]
                for group in rule["apiGroups"]
                for named in [{"name": name} for name in rule.get("resourceNames", ())] or [{}]
            }
    assert granted == {*RIGHTS, *lease_rights("isolcpuset", "isolcpuset-binder")}


def test_the_policy_names_every_annotation_of_the_binder():
    policy = (DEPLOY / "policy.yaml").read_text()
    keys = ALLOCATION_ANNOTATION, GPUS_ANNOTATION, ACS_ANNOTATION, GRANTED_TO_ANNOTATION
    for key in (*keys, CONFIG_ANNOTATION, nhd.CONFIG_ANNOTATION):
        assert f"'{key}'" in policy
    assert f"startsWith('{nhd.GPU_ANNOTATION.removesuffix('nvidia')}')" in policy
