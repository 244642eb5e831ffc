"""What `fleet` finds, as the document that `--json` prints and as a table."""

from collections.abc import Iterator
from typing import Any

import click

from isolcpuset.command import escaped
from isolcpuset.manifests.handover import rival_plugin
from isolcpuset.placement.cache.cache import Cache
from isolcpuset.placement.hardware.available import Available, all_of
from isolcpuset.placement.model.node import Node

Facts = dict[str, Any]

_HEADINGS = {"cores": "CORES", "gpus": "GPUS", "rxGbps": "GB/S IN", "txGbps": "GB/S OUT"}


def survey(cache: Cache) -> Facts:
    rows = [_row(cache, node) for node in sorted(cache.nodes(), key=lambda node: node.name)]
    totals = {
        key: {
            part: round(sum(row[key][part] for row in rows if key in row), 3)
            for part in ("free", "used", "total")
        }
        for key in _HEADINGS
    }
    return {"nodes": rows, "totals": totals}


def print_survey(document: Facts) -> None:
    """Plain columns: rich takes seconds over thousands of rows, and folds them in a pipe."""
    rows = [["NODE", *_HEADINGS.values(), "NOTES"]]
    for row in (*document["nodes"], {"name": "TOTAL", "notes": [], **document["totals"]}):
        cells = [_cell(row.get(key)) for key in _HEADINGS]
        rows.append([escaped(row["name"]), *cells, escaped("; ".join(row["notes"]))])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def _cell(tally: Facts | None) -> str:
    if not (tally and tally["total"]):
        return "-"
    return f"{tally['free']:.10g} free, {tally['used']:.10g} used"


def _row(cache: Cache, node: Node) -> Facts:
    row: Facts = {"name": node.name}
    if node.shape:
        whole = _stock(all_of(node.shape, cache.settings.nic_share, cache.settings.min_nic_gbps))
        available = cache.available(node.name)
        free = _stock(available) if available else dict.fromkeys(whole, 0)
        for key, total in whole.items():
            row[key] = {"free": free[key], "used": round(total - free[key], 3), "total": total}
    return row | {"notes": list(_notes(cache, node))}


def _stock(available: Available) -> dict[str, float]:
    """A NIC with no VF left has no bandwidth to give, however little its holders asked for."""
    ports = available.ports
    return {
        "cores": len(available.cores),
        "gpus": len(available.gpus),
        "rxGbps": round(sum(port.rx for port in ports) / 1e9, 3),
        "txGbps": round(sum(port.tx for port in ports) / 1e9, 3),
    }


def _notes(cache: Cache, node: Node) -> Iterator[str]:
    if not node.ready:
        yield "not ready"
    if node.cordoned:
        yield "cordoned"
    if node.maintenance:
        yield "in maintenance"
    if node.problem or not node.shape:
        yield node.problem or "no isolcpuset labels"
    for pod in cache.pods_on(node.name):
        if pod.holds_unknown:
            yield f"what {pod.key} holds is unknown, so nothing counts as free"
    for key, lost in cache.strays(node.name).items():
        yield f"{key} holds what is no longer on the node: {', '.join(lost)}"
    if rival := rival_plugin(node):
        yield rival
