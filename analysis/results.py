"""A sweep's results for Python, as DataFrames."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from analysis.best import matching_cells
from analysis.record.metrics import known_metric
from analysis.record.sweep import Record
from analysis.selection.outcomes import count_trials, is_complete
from analysis.sources.open import open_record
from analysis.tables.answer import Answer
from analysis.tables.build import build_table
from analysis.tables.layout import lay_out
from analysis.tables.significance import compare
from analysis.tables.text import html_table, to_markdown

# A sweep's command prints its table without the time that pandas takes to import.
if TYPE_CHECKING:
    import pandas as pd


class Results:
    """What a sweep held when it was read. Get it from `run_sweep` or `load_results`.

    It prints as a Markdown table, and shows as an HTML table in a notebook.
    """

    def __init__(self, record: Record) -> None:
        self._record = record

    @property
    def folder(self) -> Path:
        """The sweep folder."""
        return self._record.folder

    @property
    def complete(self) -> bool:
        """Whether no trial is still to run or has failed."""
        return is_complete(count_trials(self._record.planned(), self._record.size))

    @cached_property
    def trials(self) -> "pd.DataFrame":
        """A DataFrame with a line for each trial that has run, at its selected step.

        It has the trial's hyperparameters, and `val_score` and `test_score` by the spec's metric.
        `selected` marks each cell's winner. The extra runs of `leave-one-domain-out` are left out.

        Example:
            >>> trials = casn.load_results("runs/digits").trials
            >>> len(trials), len(trials.query("selected"))
            (8, 4)
        """
        from analysis.frames import trials_frame

        return trials_frame(self._record)

    @cached_property
    def curves(self) -> "pd.DataFrame":
        """A DataFrame with a line for each evaluation of each trial.

        It has `val_METRIC` and `test_METRIC` for every metric. Read from a sweep folder, it also
        has the losses and the bound terms. `selected` marks the step of each cell's winner.

        Example:
            >>> curves = casn.load_results("runs/digits").curves
            >>> curves["step"].unique().tolist()
            [0, 50, 100]
        """
        from analysis.frames import curves_frame

        return curves_frame(self._record)

    def predictions(
        self,
        *,
        algorithm: str | None = None,
        test_domain: str | None = None,
        seed: int | None = None,
    ) -> "pd.DataFrame":
        """What the winners predicted for each held-out example. It needs the sweep's folder.

        Args:
            algorithm: Take only this row's winners.
            test_domain: Take only the winners for this held-out domain.
            seed: Take only this seed's winners.

        Returns:
            A DataFrame with a line for each winner and example. It has the example's `file`, or its
                `row` counted from 1, its true `label`, the `predicted` one, and each class's
                probability as `p:CLASS`.

        Example:
            >>> results = casn.load_results("runs/digits")
            >>> found = results.predictions(algorithm="erm", test_domain="75")
            >>> recall = (found.label == found.predicted).groupby(found.label).mean()
            >>> len(recall)  # One for each digit.
            10
        """
        from analysis.frames import predictions_frame

        cells = matching_cells(self._record, algorithm, test_domain, seed)
        return predictions_frame(self._record, cells)

    def table(self, selection: str | None = None, *, metric: str | None = None) -> "pd.DataFrame":
        """The result table: each row's held-out score in percent, as a mean over the seeds.

        Args:
            selection: A rule that picks the winners, in place of the spec's.
            metric: A metric to score the same winners by, in place of the spec's.

        Returns:
            A DataFrame with a column for each held-out domain, then `average` and `worst`. A
                missing score is NaN. Its `attrs` hold the `selection` rule, the `metric`, `caveats`
                on what is missing or provisional, `warnings` of scores no better than the majority
                class and of winners from step 0, and in `setup` how the sweep departs from the
                default protocol.

        Example:
            >>> table = casn.load_results("runs/digits").table(metric="balanced_accuracy")
            >>> list(table.index), list(table.columns)
            (['erm', 'casn-base'], ['0', '75', 'average', 'worst'])
        """
        import pandas as pd

        table = build_table(
            self._record, selection, metric=known_metric(metric) if metric else None
        )
        frame = pd.DataFrame(
            [[one.mean for one in (*ln.domains, ln.average, ln.worst)] for ln in table.lines],
            index=pd.Index([line.row for line in table.lines], name="algorithm"),
            columns=pd.Index([*table.domains, "average", "worst"], name=table.selection),
            dtype=float,
        )
        frame.attrs = {
            "selection": table.selection,
            "metric": table.metric.name,
            **{name: getattr(table, name) for name in ("caveats", "warnings", "setup")},
        }
        return frame

    def verdicts(
        self,
        selection: str | None = None,
        *,
        metric: str | None = None,
        baseline: str | None = None,
    ) -> "pd.DataFrame":
        """Whether each row is better than the baseline, on average and on its worst domain.

        Args:
            selection: A rule that picks the winners, in place of the spec's.
            metric: A metric to score the same winners by, in place of the spec's.
            baseline: The row to compare with, in place of `erm`.

        Returns:
            A DataFrame with the `algorithm`, its `baseline`, the `statistic` (`average` or
                `worst`), the `difference` in the table's unit, the `low` and `high` end of its
                interval, and the `verdict`. `interval` is `joint` for those that hold together at
                95%, and `plain` for one that does by itself. Its `attrs` hold the `answer` in
                words.

        Example:
            >>> verdicts = casn.load_results("runs/digits").verdicts()
            >>> verdicts[["algorithm", "statistic", "verdict"]].to_numpy().tolist()[0]
            ['casn-base', 'average', 'too few seeds']
        """
        import pandas as pd

        table = build_table(
            self._record, selection, metric=known_metric(metric) if metric else None
        )
        (comparison,) = compare([table], baseline)
        lines = [
            (one.row, one.baseline, name, it.estimate, it.low, it.high, it.verdict, it.interval)
            for one in comparison.contrasts
            for name, it in (("average", one.average), ("worst", one.worst))
            if one.competes
        ]
        numbers = dict.fromkeys(["difference", "low", "high"], float)
        columns = ["algorithm", "baseline", "statistic", *numbers, "verdict", "interval"]
        frame = pd.DataFrame(lines, columns=columns).astype(numbers)
        frame.attrs = {"answer": Answer(comparison).text}
        return frame

    def __repr__(self) -> str:
        return to_markdown(build_table(self._record))

    def _repr_html_(self) -> str:
        layout = lay_out([build_table(self._record)])
        (panel,), (comparison,) = layout.panels, layout.comparisons
        ((_, columns),) = panel.headers()
        body = [
            [row, *(value.text + value.suffix for value in cells)]
            for row, cells in panel.lines(panel.blocks[0])
        ]
        notes = [Answer(comparison).text] * (len(body) > 1) + panel.notes + panel.caveats
        first = html_table(f"{panel.title}: {panel.caption}", ["algorithm", *columns], body, notes)
        return first + "".join(html_table(one.title, *one.grid()) for one in panel.domain_lists())


def load_results(source: str | Path, *, experiment: str | None = None) -> Results:
    """Read a sweep's results, whether it has finished or still runs.

    It imports neither torch nor Ray.

    Args:
        source: A sweep folder, ours or DomainBed's, or an MLflow URI.
        experiment: The sweep's experiment, if `source` is an MLflow URI.

    Returns:
        The sweep's `Results`.

    Raises:
        ResultsError: `source` holds no sweep that can be read.

    Example:
        >>> results = casn.load_results("runs/digits")
        >>> results.folder.name, results.complete
        ('digits', True)
    """
    return Results(open_record(source, experiment=experiment))
