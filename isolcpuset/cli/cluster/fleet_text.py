"""The facts of `fleet`, in plain columns: rich takes seconds over thousands of rows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from isolcpuset.cli.cluster.fleet_facts import Facts
from isolcpuset.cli.cluster.gang_facts import in_words
from isolcpuset.cli.cluster.names import counted, folded
from isolcpuset.command import columns, escaped

MAX_ROWS = 20
_FOLDED_ABOVE = 10  # nodes
_HEADINGS = {"cores": "CORES", "gpus": "GPUS", "rxGbps": "Gb/s IN", "txGbps": "Gb/s OUT"}


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    return columns([[escaped(cell) for cell in row] for row in rows], gap=2)


def node_table(
    rows: Sequence[Facts], totals: Facts | None, *, most: int | None, keys: Sequence[str] = ()
) -> list[str]:
    """Nodes in the same state share a row, unless `most` is None."""
    keys = keys or list(_HEADINGS)
    alike: dict[tuple[str, ...], list[str]] = {}
    folds = most is not None and len(rows) > _FOLDED_ABOVE
    for row in rows:
        cells = *(_cell(row.get(key)) for key in keys), "; ".join(row["notes"])
        alike.setdefault(("" if folds else row["name"], *cells), []).append(row["name"])
    shown = list(alike)
    if most is not None and len(shown) > most:
        kept = set(sorted(shown, key=lambda cells: (not cells[-1], -len(alike[cells])))[:most])
        shown = [cells for cells in shown if cells in kept]
    lines = [["NODE", *map(_HEADINGS.__getitem__, keys), "NOTES"]]
    for cells in shown:
        names = alike[cells]
        lines.append([f"{folded(names)} ({len(names)})" if names[1:] else names[0], *cells[1:]])
    if totals:
        lines.append(["TOTAL", *(_cell(totals[key]) for key in keys), ""])
    hidden = len(rows) - sum(len(alike[cells]) for cells in shown)
    return table(lines) + [f"{counted(hidden, 'more node')}: add --verbose."] * bool(hidden)


def fragmentation_lines(facts: Facts, totals: Facts) -> Iterator[str]:
    whole, largest = facts["wholeServersFree"], facts["largestPod"]
    kinds = [("gpus", "GPU")] * bool(totals["gpus"]["total"]) + [("cores", "core")]
    sizes = (
        f"{counted(largest[key], noun)} ({largest[f'{key}OnOneNuma']} on one NUMA node)"
        for key, noun in kinds
    )
    yield f"Whole servers free: {whole['withGpus']} with GPUs, {whole['withoutGpus']} without."
    yield f"The largest pod that fits: {', or '.join(sizes)}."


def reservation_lines(reservations: Sequence[Facts]) -> Iterator[str]:
    for each in reservations:
        partitions = f"{counted(each['count'], 'partition')} of {counted(each['size'], 'GPU')}"
        where = f", on {folded(each['nodes'])}" if each["nodes"] else ""
        yield f"Reservation {each['name']}: holds {each['held']} of {partitions}{where}."


def gang_lines(gangs: Sequence[Facts], *, most: int | None) -> Iterator[str]:
    is_long = most is not None and len(gangs) > most
    shown = sorted(gangs, key=lambda gang: not gang["waiting"])[:most] if is_long else gangs
    for gang in shown:
        yield in_words(gang)
        if reason := gang.get("reason"):
            yield "  " + reason.removeprefix(f"Gang {gang['gang']}: ")
    if is_long:
        yield f"{counted(len(gangs) - len(shown), 'more gang')}: add --verbose."


def holder_table(
    facts: Facts, by: str, waiting: Mapping[str, Counter[str]], cpus: int, *, most: int | None
) -> list[str]:
    """`cpus` are the fleet's isolated ones."""
    limits, whole = (
        facts.get("quotas", {}),
        {"gpus": facts["totals"]["gpus"]["total"], "cpus": cpus},
    )
    names = list(dict.fromkeys([*facts["by"], *waiting, *limits]))

    def share(name: str, key: str) -> str:
        held = facts["by"].get(name, {}).get(key, 0)
        if (limit := limits.get(name, {}).get(key)) is not None:
            return f"{held} of its quota of {limit}"
        return (
            f"{held} ({held / whole[key]:.0%} of the fleet)" if held and whole[key] else str(held)
        )

    lines = [[by.upper(), "GPUS", "CPUS", "Gb/s IN/OUT", "WAITING"]]
    for name in names[:most]:
        own, queue = facts["by"].get(name, {}), waiting.get(name)
        rates = f"{own.get('rxGbps', 0):.10g}/{own.get('txGbps', 0):.10g}"
        waits = (
            f"{counted(queue['pods'], 'pod')}, {counted(queue['gpus'], 'GPU')}" if queue else "-"
        )
        lines.append([name, share(name, "gpus"), share(name, "cpus"), rates, waits])
    hidden = len(names) + 1 - len(lines)
    free = ", ".join(
        f"{facts['totals'][k]['free']} {n}" for k, n in (("gpus", "GPUs"), ("cores", "cores"))
    )
    return [*table(lines), *[f"{hidden} more: add --verbose."] * bool(hidden), f"Free: {free}."]


def _cell(tally: Facts | None) -> str:
    if not (tally and tally["total"]):
        return "-"
    out = f", {tally['unavailable']:.10g} out" if "unavailable" in tally else ""
    return f"{tally['free']:.10g} free, {tally['used']:.10g} used{out}"
