"""All that the report works out about one sweep."""

import shlex
from collections import Counter
from functools import cached_property
from itertools import cycle
from statistics import fmean

from analysis.diagnostics.bounds import idle_shifts, terms_of
from analysis.diagnostics.budget import budget_curves, select_all
from analysis.diagnostics.mistakes import Mistakes
from analysis.diagnostics.settings import SYMBOLS, Dot, dots_by_domain, dots_together, varied
from analysis.errors import ResultsError
from analysis.record.activity import describe_placement
from analysis.record.rows import FAMILY, VARIANTS
from analysis.record.rules import RULES, SelectedTrial, best_of
from analysis.record.schema import Cell, short_label
from analysis.record.sweep import Record
from analysis.selection.final import FinalChoice, choose_final
from analysis.selection.outcomes import count_trials, describe_counts, is_complete
from analysis.selection.scoring import Scorer
from analysis.tables.answer import Answer
from analysis.tables.significance import Comparison, Contrast
from casn.metrics import METRICS, Metric, mean_of_defined

ABLATION = "casn-no-m"
COLOURS = (
    "#1f83c8", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#9b59b6", "#a6761d",
    "#d6404e", "#6b8e23", "#1b9e9e", "#b0a070", "#f08f6b", "#6674d8",
)  # fmt: skip
"""After Okabe and Ito's, which colour-blind readers can tell apart. All show on dark and light."""
GREY = "#848b94"
Place = tuple[str, ...] | None
"""Domains that were held out together, or None for all of them."""


class SweepReport:
    """The parts of the page about one sweep."""

    def __init__(self, record: Record, comparison: Comparison) -> None:
        manifest, plan = record.manifest, record.manifest.plan
        self.record, self.comparison, self.settings = record, comparison, manifest.settings
        self.table, self.name = comparison.table, comparison.table.name
        self.answer = Answer(comparison)
        self.metric, self.chosen_by = self.table.metric, self.table.chosen_by
        """That of the figures, and that which chose the winners."""
        self.holds_out = plan.holds_out
        self.tested = "held-out" if self.holds_out else "test"
        """What the page calls the scores that it reports."""
        self.unit = "domain and seed" if self.holds_out else "seed"
        self.counts = count_trials(record.planned(), record.size)
        self.complete, self.progress = is_complete(self.counts), describe_counts(self.counts)
        self.placement = describe_placement(record) or ""
        self.selections = select_all(record)
        self.curves = budget_curves(record, self.selections)
        self._winner = {cell: best_of(its.values()) for cell, its in self.selections.items()}
        self.winners = list(filter(None, self._winner.values()))
        self.scorer = Scorer(record, self.winners, self.metric)
        self.idle = idle_shifts(self.winners)
        by_row = {row: self.winners_of(row) for row in plan.budgets}
        self.bounded = {row: its for row, its in by_row.items() if terms_of(its, "bound/sf")}
        """The winners of the rows that logged bound terms."""
        ours = {row for row in by_row if record.rows[row].algorithm in (*VARIANTS, ABLATION)}
        self.shifting = ours | self.bounded.keys()
        """The rows whose lambda and delta are CaSN's. A user's own may mean something else."""
        self.varied = {
            row: varied(trial for trial in record.planned() if trial.row == row) for row in by_row
        }
        tried = varied(trial for trial in record.planned() if trial.row in self.shifting)
        self.searched_signs = SYMBOLS.keys() & tried
        others = [ln.row for ln in self.table.lines if ln.row != comparison.baseline]
        self.colours = dict(zip(others, cycle(COLOURS))) | {comparison.baseline: GREY}

    @cached_property
    def dots(self) -> dict[Place, list[Dot]]:
        """With several held-out domains, those of all together come first."""
        by_domain = dots_by_domain(self.record.manifest, self.selections, self.scorer)
        found: dict[Place, list[Dot]] = {}
        if len(by_domain) > 1:
            found[None] = dots_together(self.record.manifest, by_domain)
        return found | by_domain

    @property
    def places(self) -> list[Place]:
        return list(self.dots)

    def heading(self, place: Place) -> str:
        return f"{short_label(place)} held out" if place else "All domains"

    def baseline_scores(self, place: Place) -> tuple[float | None, float | None]:
        """The mean figures of its winners, in validation and held out, if it has them all."""
        cells = (cell for cell in self._winner if cell.row == self.comparison.baseline)
        found = [self._winner[cell] for cell in cells if place in (None, cell.test_domains)]
        if not found or not all(found):
            return None, None
        winners = list(filter(None, found))
        return (
            fmean(self.chosen_by.figure(one.val_score) for one in winners),
            mean_of_defined(self.scorer.figure(one, one.trial.scored_domains) for one in winners),
        )

    def contrast_of(self, row: str) -> Contrast | None:
        return next((one for one in self.comparison.contrasts if one.row == row), None)

    def winners_of(self, row: str) -> list[SelectedTrial]:
        """By held-out domain and seed."""
        plan = self.record.manifest.plan
        rows = self.record.rows[row].picks_among or [row]
        found = (
            best_of(self._winner[Cell(one, domains, seed)] for one in rows)
            for domains in plan.test_domains
            for seed in plan.seeds
        )
        return list(filter(None, found))

    @cached_property
    def final(self) -> FinalChoice | None:
        """What `casn refit` would train. It goes by the sweep's own rule."""
        try:
            return choose_final(self.record.under(RULES[self.settings.selection]))
        except ResultsError:
            return None

    @property
    def next_steps(self) -> dict[str, str]:
        """Commands, by their purpose. The page may travel, so it holds no user's path."""
        if self.record.from_domainbed:
            return {}
        name, steps = self.record.manifest.name, {}
        default = self.record.folder.parts[-2:] == ("runs", name)
        folder = shlex.quote(f"runs/{name}") if default else "DIR"
        if self.counts["failed"] or (self.counts["diverged"] and not self.final):
            steps["See what went wrong:"] = f"casn status {folder}"
        if not self.complete:
            return steps | {"Finish the sweep:": f"casn sweep SPEC --out {folder}"}
        if self.answer.needs_seeds:
            option = f"--set seeds.within={self.metric.margin:g}"
            steps["Add seeds for a surer answer:"] = f"casn sweep SPEC --out {folder} {option}"
        if self.final:
            option = f"--checkpoint {shlex.quote(f'{name}.safetensors')}"
            purpose = f"Train the best, {self.final.row}, on all domains:"
            steps[purpose] = f"casn refit {folder} {option}"
        return steps

    @cached_property
    def by_metric(self) -> dict[Metric, dict[str, float | None]]:
        """By metric and row, the winners' average, for the metrics that all of them recorded."""
        plan = self.record.manifest.plan
        winners = {line.row: self.winners_of(line.row) for line in self.table.lines}

        def average(its: list[SelectedTrial], scorer: Scorer) -> float | None:
            if len(its) < len(plan.test_domains) * len(plan.seeds):
                return None
            return mean_of_defined(scorer.figure(one, one.trial.scored_domains) for one in its)

        recorded = [
            m for m in METRICS.values() if all(m.name in w.trial.scores for w in self.winners)
        ]
        scorers = [Scorer(self.record, self.winners, m) for m in recorded if self.winners]
        return {s.metric: {row: average(its, s) for row, its in winners.items()} for s in scorers}

    @cached_property
    def mistakes(self) -> list[Mistakes]:
        """Of the best row, and of the baseline and CaSN on its backbone, if they stored any."""
        best = self.record.rows[self.final.row if self.final else self.table.lines[0].row]
        beside = [line.of for line in self.table.lines if line.of.on == best.on]
        baseline = [row.label for row in beside if row.is_called(self.comparison.baseline)]
        casn = [row.label for row in beside if row.algorithm in (FAMILY, *VARIANTS)]
        shown = dict.fromkeys([best.label, *baseline, *casn[-1:]])
        found = (Mistakes(self.record, row, self.winners_of(row)) for row in shown)
        return [one for one in found if one.read]

    @property
    def failures(self) -> list[tuple[tuple[str, str], int]]:
        """The commonest pairs of a row and an error, with their numbers of trials."""
        failed = (one for one in self.record.planned() if one.status == "failed")
        return Counter((one.row, one.error or "no cause") for one in failed).most_common(3)

    def class_name(self, label: str) -> str:
        """A bare number would read as a figure."""
        column = self.settings.data.get("label_column")
        if any(map(str.isalpha, label)):
            return label
        return f"{column} = {label}" if column else f"class {label}"

    def link(self, key: str | None = None) -> str | None:
        """To a trial's MLflow run, or to the experiment."""
        links = self.record.links
        url = links and (links.experiment_url if key is None else links.url(key))
        # A folder may come from someone else, and a javascript: address would run on a click.
        return url if url and url.startswith(("http://", "https://")) else None
