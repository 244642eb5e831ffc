"""The facts of `explain`, in words."""

from collections.abc import Iterator
from itertools import groupby, zip_longest
from operator import itemgetter

from isolcpuset.cli.cluster.explain_facts import Facts
from isolcpuset.cli.cluster.gang_facts import in_words
from isolcpuset.cli.cluster.names import folded


def report(facts: Facts) -> Iterator[str]:
    pod, node = facts["pod"], facts["node"]
    if facts["state"] == "finished":
        yield f"{pod} has finished{f' on {node}' if node else ''}."
    elif facts["state"] == "bound":
        yield f"{pod} is on {node}."
        yield from _allocation(facts)
        yield from (f"  no longer on the node: {stray}" for stray in facts["strays"])
    elif node:
        yield f"{pod} is waiting, and would fit on {node} now."
        yield from _allocation(facts)
    else:
        yield f"{pod} is waiting: {facts['reason']}"
        yield from _remedies(facts)
    if gang := facts.get("gang"):
        yield from ("", in_words(gang))
    if held := facts.get("held"):
        yield from ("", held["text"])
    if facts["notes"]:
        yield ""
        yield from (f"Note: {note}." for note in facts["notes"])


def _remedies(facts: Facts) -> Iterator[str]:
    if "outlook" in facts:
        yield facts["outlook"]
    if facts["nearest"]:
        yield from ("", "Nearest misses:")
    for gaps, alike in groupby(facts["nearest"], itemgetter("gaps")):
        yield f"  {folded(miss['node'] for miss in alike)}: {'; '.join(gaps)}"
    if eviction := facts["eviction"]:
        yield ""
        yield (
            "The whole gang would fit without:"
            if "gang" in facts
            else f"Cheapest eviction, on {eviction['node']}:"
        )
        for victim in eviction["victims"]:
            yield f"  {victim['pod']} (priority {victim['priority']})"
        yield from (f"  {pod}, which is going anyway" for pod in eviction["after"])
        yield "It would then get:"
        yield from _allocation(eviction)
    elif facts["nearest"] and not facts.get("never"):
        yield from ("", "The binder would evict nobody for it.")


def _allocation(facts: Facts) -> Iterator[str]:
    allocation = facts["allocation"] or {"groups": []}
    groups = allocation["groups"]
    if "helpers" in allocation:
        groups = [*groups, allocation["helpers"] | {"name": "helpers"}]
    deliveries = [tuple(_delivery(each)) for each in facts["delivery"]]
    shared = deliveries[1:] and len(set(deliveries)) == 1
    for group, alignment, delivery in zip_longest(groups, facts["alignment"], deliveries):
        yield f"  {group.get('name', 'group')}: {'; '.join(_holdings(group))}"
        if alignment:
            yield f"    {'; '.join(_alignment(alignment))}"
        yield from (f"    {line}" for line in (() if shared else delivery))
    if shared:
        yield from (f"  each group: {line}" for line in deliveries[0])
    if not groups:
        yield "  no allocation of exclusive hardware"


def _delivery(facts: Facts) -> Iterator[str]:
    container = f"container {facts['container']}" if facts["container"] else "the first container"
    cpus, devices = facts["cpus"], facts["devices"]
    if "unavailable" in (cpus, devices):
        yield f"for {container}, but the node cannot hand over: run `isolcpuset doctor` there"
    elif cpus == "handover":
        yield f"handed to {container} as it starts"
    elif devices == "handover":
        yield f"its devices are handed to {container} as it starts"
    elif devices:
        yield "its devices are only named in annotations, for NVIDIA's runtime and Multus"
    if cpus == "moved":
        yield f"{container} starts in the jail, and is moved onto these CPUs once it runs"
    elif cpus == "socket":
        yield "the pod runs in the jail until it joins these CPUs, as with `isolcpuset run`"


def _holdings(grant: Facts) -> Iterator[str]:
    if "cpus" in grant:
        yield f"CPUs {grant['cpus']}" + (f" (idle {grant['idle']})" if "idle" in grant else "")
    if "gpus" in grant:
        yield f"GPUs {','.join(str(gpu['index']) for gpu in grant['gpus'])}"
    for nic in grant.get("nics", ()):
        part = f"VF {nic['vf']}" if "vf" in nic else "whole"
        rx, tx = nic.get("rx", 0), nic.get("tx", 0)
        rates = f", {rx:g}/{tx:g} Gb/s in/out" if rx or tx else ""
        yield f"{nic.get('name') or nic.get('address', 'NIC')} {part}{rates}"
    for size, amount in grant.get("hugepages", {}).items():
        yield f"{amount} in {size} pages"


def _alignment(facts: Facts) -> Iterator[str]:
    numa = ",".join(map(str, facts["numa"]))
    if facts["numa"][1:]:
        yield f"spans NUMA {numa}"
    elif numa:
        yield f"{'all ' * facts['localityKnown']}on NUMA {numa}"
    if not (numa and facts["localityKnown"]):
        yield "some locality is unknown"
    if "switch" in facts:
        switch = facts["switch"]
        yield f"devices under PCIe switch {switch}" if switch else "devices share no PCIe switch"
    if nvlinks := facts.get("nvlinks"):
        yield f"NVLinks: {nvlinks['weakest']} on the weakest pair, {nvlinks['total']} in all"
