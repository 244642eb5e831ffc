import asyncio

import pytest

from isolcpuset.binder.fence import fence
from isolcpuset.kube.client import Client
from isolcpuset.kube.errors import UnreachableError
from rig.control_plane import ApiError
from tests.kube.sandbox import sandbox_in


class Flaky(Client):
    failures = 2

    async def patch(self, *args, **options):
        self.failures -= 1
        if self.failures >= 0:
            raise UnreachableError("lost")
        return await super().patch(*args, **options)


def test_each_fence_voids_the_bindings_made_before_it(control_plane, tmp_path):
    async def raise_fence():
        async with Flaky(control_plane.kubeconfig) as client:
            await fence(client, ["isolcpuset"])

    with sandbox_in(control_plane, tmp_path) as box:

        def versions():
            pods = control_plane.request("GET", box.pods)["items"]
            return {pod["metadata"]["name"]: pod["metadata"]["resourceVersion"] for pod in pods}

        box.add_pod("plain")
        box.add_pod("full", annotations={"a": "x" * (256 * 1024 - 1)})
        box.add_pod("bound", nodeName="n")
        box.add_pod("foreign", schedulerName="other")
        for _ in range(2):
            before = versions()
            asyncio.run(raise_fence())
            assert {name for name, _ in versions().items() - before.items()} == {"plain", "full"}
            for name in ("plain", "full"):
                metadata = {"name": name, "resourceVersion": before[name]}
                binding = {"metadata": metadata, "target": {"name": "n"}}
                with pytest.raises(ApiError, match=r"409 .*Precondition failed"):
                    control_plane.request("POST", f"{box.pods}/{name}/binding", binding)
