"""`isolcpuset fleet`."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import click

from isolcpuset.cli.cluster import fleet_facts, fleet_text
from isolcpuset.cli.cluster.fleet_facts import NAMESPACE, Facts
from isolcpuset.cli.cluster.gang_facts import Waiting
from isolcpuset.cli.cluster.hardware_text import free_by_numa, holdings_of
from isolcpuset.cli.cluster.sources import Source, check_output, source_options
from isolcpuset.command import escaped, json_option, print_json, warn
from isolcpuset.errors import InputError
from isolcpuset.files import write_whole
from isolcpuset.manifests.prepare import prepare
from isolcpuset.parsing.spelling import likest
from isolcpuset.placement.cache.cache import Cache
from isolcpuset.placement.cache.usage import usage_of
from isolcpuset.placement.model.pod import Pod
from isolcpuset.simulator.page import render
from isolcpuset.simulator.simulation import Simulation, as_it_stands
from isolcpuset.simulator.what_if import node_named


@click.command("fleet")
@click.argument("node", required=False)
@click.option("--by", metavar="namespace|LABEL", help="Sum what pods hold, by that.")
@click.option("--html", metavar="FILE", help="Also draw the fleet as one web page.")
@click.option("-v", "--verbose", is_flag=True, help="Give every node a row, and leave none out.")
@source_options
@json_option
def command(
    *,
    node: str | None,
    by: str | None,
    html: str | None,
    verbose: bool,
    source: Source,
    as_json: bool,
) -> None:
    """Show what is free, who holds the rest, and how scattered it is.

    With NODE, shows that node's pods and what they hold. Nothing is changed.

    \b
    Example:
      isolcpuset fleet
      isolcpuset fleet --by namespace
      isolcpuset fleet gpu-3 --nodes dump.yaml --json
    """
    if node and by:
        raise InputError("--by sums over the whole fleet", hint="leave out --by, or the node")
    if html is not None:
        check_output("--html", html, source.paths)
    objects, config = source.read()
    cache = as_it_stands(objects, config.placement).cache
    rows, running = fleet_facts.node_rows(cache), cache.pods()
    if node:
        node = node_named(node, (row["name"] for row in rows))
    facts: Facts = {"nodes": rows, "totals": fleet_facts.totals(cache)}
    facts["fragmentation"] = fleet_facts.fragmentation(cache)
    reservations = fleet_facts.reservations(cache)
    warn(each["problem"] for each in reservations if "problem" in each)
    waiting = Waiting(cache, objects, config)
    more = {"reservations": reservations, "gangs": list(waiting.gangs()), "held": waiting.held()}
    facts |= {key: value for key, value in more.items() if value}
    refusals = waiting.refusals() if html is not None else []
    if hold := waiting.holds.first:
        names = set(hold.nodes)
        for row in rows:
            row["notes"] += [f"held for {hold.waiter}"] * (row["name"] in names)
        waiting.holds.drop(hold.waiter.owner)
    if html is not None:
        page = render(Simulation(cache, [*refusals]), "The fleet")
        write_whole(html, page.encode(errors="backslashreplace"))
    most = None if verbose else fleet_text.MAX_ROWS
    if node:
        facts = _of_node(cache, next(row for row in rows if row["name"] == node))
        lines = _node_lines(cache, facts, most)
    elif by:
        unbound = (p for p in objects.pods if not (p.spec.node_name or p.finished))
        asking = [
            p for p in (prepare(each, cache.settings) for each in unbound) if not p.request.is_empty
        ]
        by = _key(by, running + asking)
        facts["by"] = fleet_facts.holdings(running, by)
        if by == NAMESPACE and (
            found := fleet_facts.quotas(objects.quotas, cache.settings.gpu_resource)
        ):
            facts["quotas"] = found
        lines = _holder_lines(cache, facts, by, asking, most)
    else:
        lines = _fleet_lines(facts, most)
    if as_json:
        print_json(facts)
    else:
        click.echo("\n".join(map(escaped, lines)))


def _key(word: str, pods: list[Pod]) -> str:
    if word.lower() in (NAMESPACE, "namespaces", "ns"):
        return NAMESPACE
    keys = {key for pod in pods for key in pod.labels}
    if (key := word.removeprefix("label:").removeprefix("label=")) not in keys:
        warn([f"no pod has the label {key}; did you mean {likest(key, {*keys, NAMESPACE})[0]}?"])
    return key


def _fleet_lines(facts: Facts, most: int | None) -> Iterator[str]:
    yield from fleet_text.node_table(facts["nodes"], facts["totals"], most=most)
    yield from fleet_text.fragmentation_lines(facts["fragmentation"], facts["totals"])
    yield from fleet_text.reservation_lines(facts.get("reservations", ()))
    yield from fleet_text.gang_lines(facts.get("gangs", ()), most=most and most // 4)
    if held := facts.get("held"):
        yield held["text"]


def _holder_lines(
    cache: Cache, facts: Facts, by: str, waiting: list[Pod], most: int | None
) -> Iterator[str]:
    queues: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for pod in waiting:
        queues[fleet_facts.holder_of(pod, by)].update(pods=1, gpus=pod.request.gpus)
    usages = filter(None, (usage_of(cache, node) for node in cache.nodes()))
    cpus = sum(each["cpus"] for usage in usages for each in usage)
    yield from fleet_text.holder_table(facts, by, queues, cpus, most=most)


def _of_node(cache: Cache, row: Facts) -> Facts:
    pods = [
        {"pod": pod.key, "priority": pod.priority, "allocation": pod.allocation.to_document()}
        for pod in sorted(cache.pods_on(row["name"]), key=lambda pod: pod.key)
        if pod.allocation and (pod.allocation.groups or pod.allocation.helpers)
    ]
    totals = {key: tally for key, tally in row.items() if isinstance(tally, dict)}
    return {"nodes": [row], "totals": totals, "pods": pods}


def _node_lines(cache: Cache, facts: Facts, most: int | None) -> Iterator[str]:
    [row], pods = facts["nodes"], facts["pods"]
    yield from fleet_text.node_table([row | {"notes": []}], None, most=None)
    yield from (f"Note: {note}." for note in row["notes"])
    if available := cache.available(row["name"]):
        yield ""
        yield from fleet_text.table(
            [("NUMA", "CORES", "GPUS", "NICS, Gb/s IN/OUT"), *free_by_numa(available)]
        )
    if pods:
        yield ""
        held = [(each["pod"], holdings_of(each["allocation"])) for each in pods[:most]]
        yield from fleet_text.table([("POD", "HOLDS"), *held])
    if most and pods[most:]:
        yield f"{len(pods) - most} more: add --verbose."
