"""`isolcpuset pick`."""

import json

import click

from isolcpuset.api.policy import Policy
from isolcpuset.command import json_option
from isolcpuset.errors import InputError, within
from isolcpuset.placement.cpus.layout import layout_of
from isolcpuset.placement.cpus.policy import pick
from isolcpuset.topology.cpuset import CpuSet
from isolcpuset.topology.document import load


@click.command("pick")
@click.option(
    "--from",
    "source",
    metavar="FILE",
    required=True,
    help="A topology file, or standard input for -.",
)
@click.option("--available", metavar="LIST", required=True, help="The free CPUs, such as 2-7,10.")
@click.option(
    "--count", metavar="N", type=click.IntRange(min=0), required=True, help="How many to choose."
)
@click.option(
    "--policy",
    type=click.Choice([policy.value for policy in Policy]),
    default=Policy.PACKED.value,
    show_default=True,
    help="How to choose them.",
)
@click.option(
    "--group-size",
    metavar="G",
    type=click.IntRange(min=1),
    default=1,
    show_default=True,
    help="Under distributed, each NUMA node gives a multiple of G CPUs.",
)
@json_option
def command(
    source: str, available: str, count: int, policy: str, group_size: int, as_json: bool
) -> None:
    """Print the CPUs that the kubelet would choose.

    G only counts threads. For whole cores, offer cores of one width, and ask for a multiple of it.

    \b
    Example:
      isolcpuset pick --from topology.json --available 1-31 --count 10 --policy distributed
    """
    topology = load(source)
    online = topology.online()
    with within("--available"):
        free = CpuSet.parse(available, last=max(online))
        if unknown := free - online:
            raise InputError(f"the topology has no CPU {unknown}", hint=f"its CPUs are {online}")
    cpus = pick(layout_of(topology), free, count, Policy(policy), group_size)
    click.echo(json.dumps({"cpus": str(cpus), "policy": policy}) if as_json else str(cpus))
