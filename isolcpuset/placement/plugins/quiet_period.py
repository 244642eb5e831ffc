"""The setting `gpuQuietSeconds`."""

from collections.abc import Iterator, Sequence

from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.plugins.interface import Check, CycleState


def quiet_period(state: CycleState, without: Sequence[Pod]) -> Iterator[Check]:
    if (seconds := state.cache.settings.gpu_quiet_seconds) and state.pod.request.gpus:
        rested = state.table.disturbed <= state.cache.clock() - seconds
        yield Check(rested, f"node(s) had a pod start or stop in the last {seconds:g} s")
