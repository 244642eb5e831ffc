"""Tables that read well as plain text too."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return (
            "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"
        )

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def code(*words: object) -> str:
    return ", ".join(f"`{word}`" for word in words)
