"""A result as Python users see it: its numbers, and the ways to show them."""

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from covey.report.as_json import as_dict
from covey.report.data import ResultData
from covey.report.runs import runs_caveats, runs_table
from covey.report.summary import as_text
from covey.store.reader import Reader

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

    from covey.report.figures import Figures

Names = Sequence[str] | str


class Result(ResultData):
    """A finished, running or killed run. It does not change, even if its file is replaced or removed."""

    # Matplotlib and Jinja are imported only by what needs them, as they take longer than a summary.

    def _figures(self, against: Names, annotate: bool) -> "Figures":
        from covey.report.figures import Figures

        return Figures(self, against, annotate)

    def figure(
        self, name: str, only: Names | None = None, *, against: Names = (), annotate: bool = False
    ) -> "Figure":
        """One of the report's figures. `only` names its parameters or, for "fits", its experiments.

        `against` names the column to draw fits against, and `annotate` adds the findings to them.
        """
        return self._figures(against, annotate).figure(name, [only] if isinstance(only, str) else only)

    def save_figures(
        self, folder: str | PathLike[str], format: str = "png", *, against: Names = (), annotate: bool = False
    ) -> list[Path]:
        """Save each of the report's figures as "png", "pdf" or "svg"."""
        return self._figures(against, annotate).save(Path(folder), format)

    def report(self, path: str | PathLike[str], *, against: Names = (), annotate: bool = False) -> None:
        """Write the page that `covey report` writes."""
        from covey.report.page import write_page

        write_page(self._figures(against, annotate), Path(path))

    @cached_property
    def runs(self) -> "pandas.DataFrame":
        """What `covey runs` writes: a row for each stored run of the model."""
        import pandas

        frame = pandas.DataFrame(runs_table(self.contents))
        frame.attrs["caveats"] = runs_caveats(self.contents)
        return frame

    def to_dict(self) -> dict[str, Any]:
        """What `covey summary --json` prints."""
        return as_dict(self)

    def details(self) -> str:
        """What `covey summary --details` prints."""
        return as_text(self, details=True)

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        from covey.report.page import notebook

        return notebook(self)


def load_result(path: str | PathLike[str]) -> Result:
    """Read a result file. It may be one that a run is still writing."""
    with Reader(Path(path)) as reader:
        return Result(reader.contents())
