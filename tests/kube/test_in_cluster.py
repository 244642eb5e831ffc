import asyncio
import shutil

import pytest

from isolcpuset.errors import InputError
from isolcpuset.kube import client, credentials
from tests.kube.sandbox import sandbox_in

WHOAMI = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


@pytest.fixture
def account(control_plane, tmp_path, monkeypatch):
    shutil.copy(control_plane.folder / "tls.crt", tmp_path / "ca.crt")
    (tmp_path / "namespace").write_text("home")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(control_plane.port))
    return tmp_path


@pytest.mark.parametrize("noticed_by", ["age", "refusal"])
def test_a_rotated_token_is_picked_up(control_plane, account, monkeypatch, noticed_by):
    monkeypatch.setattr(client, "CREDENTIALS_LIFETIME", 0 if noticed_by == "age" else 3600)

    def token(namespace, name):
        control_plane.create_service_account(name, namespace)
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        return control_plane.request("POST", path, {"spec": {}})["status"]["token"]

    async def scenario(namespace):
        (account / "token").write_text(token(namespace, "old") if noticed_by == "age" else "stale")
        async with client.Client() as api:
            if noticed_by == "age":
                assert f"{namespace}:old" in (await api.post(WHOAMI, {})).decode()
            (account / "token").write_text(token(namespace, "new"))
            assert f"{namespace}:new" in (await api.post(WHOAMI, {})).decode()

    with sandbox_in(control_plane, account) as sandbox:
        asyncio.run(scenario(sandbox.name))


def test_the_pods_namespace_goes_only_with_its_account(control_plane, account):
    assert credentials.own_namespace(None) == "home"
    assert credentials.own_namespace(control_plane.kubeconfig) is None


def test_an_unmounted_token_is_named(account):
    with pytest.raises(InputError, match="the pod's service account: Service token file"):
        credentials.load_credentials(None)
