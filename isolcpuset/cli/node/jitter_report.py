"""The results of `isolcpuset jitter`, for people, as JSON and as JUnit."""

import math
import platform
from typing import Any
from xml.etree import ElementTree

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from isolcpuset.checks.causes import Cause
from isolcpuset.checks.jitter import Report
from isolcpuset.checks.rt_tests import LIMIT_US, Measurement
from isolcpuset.command import printable
from isolcpuset.topology.cpuset import CpuSet

_BAR = 18
_CAUSES = 10  # in the table
_COLOURS = {"pass": "green", "fail": "red", "incomplete": "yellow"}


def document(report: Report) -> dict[str, Any]:
    def measured(each: Measurement) -> dict[str, Any]:
        return {
            "cpu": each.cpu,
            "histogram": each.histogram,
            "maxUs": each.max_us,
            "interrupts": each.interrupts,
            "contextSwitches": each.context_switches,
        }

    def named(cause: Cause) -> dict[str, Any]:
        tally = cause.tally
        facts = {key: value for key, value in vars(cause).items() if key != "tally"}
        facts |= {"stalls": tally.stalls, "totalUs": tally.total_us or None}
        facts |= {"longestUs": tally.longest_us or None}
        return {key: value for key, value in facts.items() if value is not None}

    test = report.test
    return {
        "tool": test.tool,
        "seconds": test.seconds,
        "elapsedSeconds": round(report.elapsed, 1),
        "cutShort": report.cut_short or None,
        "limitUs": test.limit_us,
        "verdict": report.verdict(),
        "load": test.load,
        "jailed": report.jailed and measured(report.jailed),
        "granted": measured(report.worst),
        "cpus": [measured(each) | {"verdict": report.verdict(each)} for each in report.granted],
        "causes": None if report.causes is None else list(map(named, report.causes)),
    }


def junit(report: Report) -> bytes:
    verdicts = [report.verdict(each) for each in report.granted]
    name, seconds = f"isolcpuset.jitter.{printable(platform.node())}", f"{report.elapsed:.1f}"
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=name, time=seconds)
    suite.set("tests", str(len(verdicts)))
    suite.set("failures", str(verdicts.count("fail")))
    suite.set("errors", str(verdicts.count("incomplete")))
    for each, verdict in zip(report.granted, verdicts, strict=True):
        case = ElementTree.SubElement(
            suite, "testcase", classname=name, name=f"CPU {each.cpu}", time=seconds
        )
        longest = f"the longest stall was {each.max_us} µs"
        if verdict == "fail":
            message = f"{longest}, over {report.test.limit_us:g} µs"
            causes = (cause for cause in report.causes or () if each.cpu in cause.cpus)
            lines = (f"{cause.name}: {cause.remedy}" for cause in causes)
            ElementTree.SubElement(case, "failure", message=message).text = "\n".join(lines)
        elif verdict == "incomplete":
            ElementTree.SubElement(case, "error", message=report.cut_short)
        ElementTree.SubElement(case, "system-out").text = longest
    ElementTree.indent(root)
    text: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return text + b"\n"


def draw(report: Report) -> None:
    console, worst, limit = Console(), report.worst, report.test.limit_us
    sides = {"jailed": report.jailed or worst, "granted": worst}
    console.print(_histograms(sides))
    if report.granted[1:]:
        each = ", ".join(f"{m.cpu}: {m.max_us:,}" for m in report.granted)
        console.print(Text(f"The longest stall in µs, by CPU: {each}"))
    if report.causes:
        console.print(_causes(report.causes))
        names: dict[str, list[str]] = {}
        for cause in report.causes[:_CAUSES]:
            names.setdefault(cause.remedy, []).append(cause.name)
        for remedy, alike in names.items():
            console.print(Text.assemble((", ".join(alike), "bold"), f" -> {remedy}"))
    if report.cut_short:
        console.print(Text(f"The test ended after {report.elapsed:.0f} s: {report.cut_short}."))
    if verdict := report.verdict():
        over = CpuSet(each.cpu for each in report.granted if report.verdict(each) == "fail")
        where = f"CPUs {over} stalled for" if over else "no stall took"
        detail = f": {where} over {limit:g} µs; the longest took {worst.max_us:,} µs."
        console.print(Text.assemble((verdict.upper(), _COLOURS[verdict]), detail))


def _causes(causes: list[Cause]) -> Table:
    more = f"and {len(causes) - _CAUSES} more, which --json lists" if causes[_CAUSES:] else None
    headings = "Cause", "CPUs", "Stalls", "Longest, µs", "In all, µs"
    table = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False, caption=more)
    for column in table.columns:
        column.overflow = "fold"
    for cause in causes[:_CAUSES]:
        figures = cause.tally.stalls, cause.tally.longest_us, cause.tally.total_us
        cells = (f"{figure:,}" if figure else "?" for figure in figures)
        table.add_row(Text(cause.name), str(cause.cpus), *cells)
    return table


def _histograms(sides: dict[str, Measurement]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, caption="Bars are on a logarithmic scale.")
    table.add_column("Stall, µs", justify="right")
    for name, side in sides.items():
        table.add_column(f"{name}: CPU {side.cpu}", no_wrap=True)
    tallest = max((n for side in sides.values() for n in side.histogram.values()), default=1)

    def bar(count: int, colour: str) -> Text:
        length = math.ceil(_BAR * math.log1p(count) / math.log1p(tallest))
        return Text.assemble(("█" * length, colour), f" {count:,}" if count else "")

    for low in (1 << power for power in range(LIMIT_US.bit_length())):
        label = {1: "≤ 1", LIMIT_US: f"≥ {low}"}.get(low, f"{low}-{2 * low - 1}")
        counts = [side.histogram.get(low, 0) for side in sides.values()]
        table.add_row(label, *map(bar, counts, ("yellow", "green")))
    table.add_section()
    table.add_row("longest", *(f"{side.max_us:,} µs" for side in sides.values()))
    table.add_row("interrupts", *(f"{side.interrupts:,}" for side in sides.values()))
    table.add_row("preempted", *(f"{side.context_switches:,}" for side in sides.values()))
    return table
