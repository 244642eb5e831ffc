"""Nodes whose hardware is unknown, or is of another model than the request names."""

from collections.abc import Iterator, Sequence

from isolcpuset.placement.allocator import reasons
from isolcpuset.placement.model.node import Node
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.plugins.interface import Check, CycleState, without_obstacle


def node_hardware(state: CycleState, without: Sequence[Pod]) -> Iterator[Check]:
    table, request = state.table, state.pod.request

    def unknown_table(name: str | None) -> str | None:
        known = name is None or state.cache.settings.table(name)
        return None if known else f"node(s) named an unknown GPU partition table ({name})"

    yield without_obstacle(table.column("problem", _problem), lambda cause: cause)
    if request.cpu_model:
        has_it = table.shapes().map(lambda s: bool(s and s.has_cpu_model(request.cpu_model)))
        yield Check(has_it, reasons.other_cpu_model(request))
    if model := request.gpu_model:
        gpus = table.shapes().map(lambda s: s.gpus_of_model(model).bit_count() if s else 0, int)
        yield Check(gpus >= request.gpus, f"Insufficient {model} GPUs")
    if request.gpus:
        tables = table.column("partitions", lambda node: node.partition_table)
        yield without_obstacle(tables, unknown_table)


def _problem(node: Node) -> str | None:
    problem = node.problem or (None if node.shape else "no isolcpuset labels")
    return problem and f"node(s) had {problem}"
