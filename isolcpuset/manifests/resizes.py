"""What a container holds while it is resized in place, which its spec does not yet show."""

from isolcpuset.manifests.meta import Manifest, Quantities, amounts


class Size(Manifest, frozen=True, gc=False):
    """Only these two can be resized."""

    cpu: str | int | float | None = None
    memory: str | int | float | None = None


class Applied(Manifest, frozen=True, gc=False):
    requests: Size = Size()


class ContainerStatus(Manifest, frozen=True, gc=False):
    name: str = ""
    allocated_resources: Size = Size()  # what the kubelet has agreed to
    resources: Applied = Applied()  # what the runtime has put in force

    def overrides(self, asked: Quantities, *, infeasible: bool) -> Quantities:
        """The requests that count in place of those `asked` for: the largest of the three.

        What the kubelet has found infeasible will never be given, so it does not count.
        """
        agreed, applied = self.allocated_resources, self.resources.requests
        held: Quantities = {}
        for name, reported in (
            ("cpu", (agreed.cpu, applied.cpu)),
            ("memory", (agreed.memory, applied.memory)),
        ):
            own = asked.get(name)
            if any(each is not None and each != own for each in reported):
                sizes = reported if infeasible else (own, *reported)
                held[name] = _largest(name, [size for size in sizes if size is not None])
        return held


def _largest(name: str, sizes: list[str | int | float]) -> str | int | float:
    return max(sizes, key=lambda size: amounts({name: size})[name])
