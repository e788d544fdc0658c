"""The results as one Markdown table."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.report.tables import QUICK_WARNING, markdown_table, number
from benchmarks.wide.stage import Row

NOISE = 1.3
"""How far a row's growth may pass its job's before it is flagged."""
_HEAD = ["row", "database", "usual size", "ms", "ms at 10x", "growth", "job", ""]
_CAPTION = f"Medians. A row is flagged if it grows more than {NOISE:g} times as much as its job does."


@dataclass(frozen=True)
class Result:
    """It has the medians at both sizes, or else a `failure`."""

    name: str
    row: Row
    database: str
    medians: Sequence[float] = ()
    failure: str = ""

    @property
    def growth(self) -> float:
        return self.medians[1] / self.medians[0]

    @property
    def outgrows_its_job(self) -> bool:
        return not self.failure and self.growth > self.row.needs * NOISE


def markdown(results: Sequence[Result], tiny: bool) -> str:
    sections = [
        f"**{QUICK_WARNING}**" if tiny else "",
        markdown_table(_CAPTION, _HEAD, [_cells(each) for each in results]),
        "\n".join(f"- `{each.name}` failed on {each.database}: {each.failure}" for each in results if each.failure),
    ]
    return "\n\n".join(filter(None, sections))


def _cells(result: Result) -> list[str]:
    figures = ["", "", ""] if result.failure else [*map(number, result.medians), f"{result.growth:.1f}x"]
    flag = "**failed**" if result.failure else "**outgrows its job**" if result.outgrows_its_job else ""
    size = f"{result.row.size:,} {result.row.unit}"
    return [f"`{result.name}`", result.database, size, *figures, f"{result.row.needs}x", flag]
