"""All that the report works out about one sweep."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from itertools import islice
from statistics import fmean

from analysis.diagnostics.bounds import m_never_fell, row_bounds
from analysis.diagnostics.budget import budget_curves, oracle_gaps, select_all
from analysis.diagnostics.edges import edge_warnings
from analysis.diagnostics.importances import beats_chance, importances
from analysis.diagnostics.lambda_delta import SYMBOLS, LambdaDelta
from analysis.diagnostics.mistakes import Mistakes
from analysis.diagnostics.ranges import Searched, searched, value_text
from analysis.diagnostics.scores import Seeds, validation_scores
from analysis.errors import ResultsError
from analysis.record.activity import describe_placement
from analysis.record.rows import FAMILY, VARIANTS
from analysis.record.rules import RULES, SelectedTrial, TrainingDomain, best_of
from analysis.record.schema import Cell
from analysis.record.sweep import Record
from analysis.selection.final import FinalChoice, choose_final
from analysis.selection.outcomes import count_trials
from analysis.selection.scoring import Scorer
from analysis.tables.build import MOST_ACROSS
from analysis.tables.significance import Comparison
from casn.metrics import METRICS, Metric

ABLATION = "casn-no-m"


class SweepReport:
    """The parts of the page about one sweep."""

    def __init__(self, record: Record, comparison: Comparison) -> None:
        self.record, self.comparison, self.settings = record, comparison, record.manifest.settings
        self.table, self.name = comparison.table, comparison.table.name
        self.metric, self.chosen_by = self.table.metric, self.table.chosen_by
        """That of the figures, and that which chose the winners."""
        self.holds_out = record.manifest.plan.holds_out
        self.tested = "held-out" if self.holds_out else "test"
        """What the page calls the scores that it reports."""
        self.unit = "domain and seed" if self.holds_out else "seed"
        selections, grid = select_all(record), self.settings.method == "grid"
        self.counts = count_trials(record.planned(), record.size)
        self.curves = budget_curves(record, selections)
        self.gaps = oracle_gaps(record, self.table)
        self.bounds, self.m_never_fell = row_bounds(selections), m_never_fell(selections)
        self._winner = {cell: best_of(its.values()) for cell, its in selections.items()}
        self.winners = list(filter(None, self._winner.values()))
        self.scorer = Scorer(record, self.winners, self.table.metric)
        self.behind = {
            one.trial.key: line.row
            for line in self.table.lines
            if line.combined
            for one in self.winners_of(line.row)
        }
        """By a trial's key, the row that picked it from among the variants."""
        self.varied = {row: searched(record, row) for row in record.manifest.plan.budgets}
        self.lambda_delta: list[LambdaDelta] = []
        self.importances: dict[str, dict[str, dict[str, float]]] = {}
        """By row and held-out domain."""
        self.leaders: dict[str, tuple[str, float]] = {}
        self.edges: list[str] = []
        for row, domains in validation_scores(record, selections).items():
            space = self.varied[row]
            if self.has_signs(row) and space.keys() & SYMBOLS:
                cells = [cell for seeds in domains.values() for cell in seeds]
                if any(one.validation is not None for cell in cells for one in cell):
                    self.lambda_delta.append(LambdaDelta(row, cells, space, grid, self.chosen_by))
            # Among many domains, any two cells validate on nearly the same ones.
            for domain, seeds in islice(domains.items(), MOST_ACROSS):
                if shares := importances(seeds, space):
                    self.importances.setdefault(row, {})[domain] = shares
            if found := leader(self.importances.get(row, {}), domains, space):
                self.leaders[row] = found
            self.edges += edge_warnings(row, domains, space, grid)

    def algorithm(self, row: str) -> str:
        return self.record.rows[row].algorithm

    def is_casn(self, row: str) -> bool:
        return self.algorithm(row) in (FAMILY, *VARIANTS)

    def has_signs(self, row: str) -> bool:
        """Whether its lambda and delta are CaSN's. DANN, for one, has a lambda of its own."""
        ours = self.is_casn(row) or self.algorithm(row) == ABLATION
        return ours or any(one.row == row for one in self.bounds)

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

    @property
    def casn_rows(self) -> list[str]:
        """CaSN's rows, with the row that picks among variants in place of those."""
        picked = {one for line in self.table.lines for one in line.of.picks_among}
        return [ln.row for ln in self.table.lines if self.is_casn(ln.row) and ln.row not in picked]

    @cached_property
    def casn_winners(self) -> list[SelectedTrial]:
        return [one for row in self.casn_rows for one in self.winners_of(row)]

    def settings_text(self, one: SelectedTrial, but: Collection[str] = ()) -> str:
        """Those that vary among its row's trials."""
        signs = SYMBOLS if self.has_signs(one.trial.row) else {}
        names = [name for name in self.varied[one.trial.row] if name not in but]
        return ", ".join(
            f"{signs.get(name, name)} = {value_text(one.trial.hparams[name])}"
            for name in sorted(names, key=lambda name: name not in signs)
            if name in one.trial.hparams
        )

    @cached_property
    def final(self) -> FinalChoice | None:
        """What `casn refit` would train. It goes by the sweep's own rule."""
        try:
            return choose_final(self.record.under(RULES[self.settings.selection]))
        except ResultsError:
            return None

    @cached_property
    def by_metric(self) -> dict[Metric, dict[str, float | None]]:
        """By metric and row, the winners' average, for the metrics that all of them recorded."""
        plan = self.record.manifest.plan
        winners = {line.row: self.winners_of(line.row) for line in self.table.lines}

        def average(its: list[SelectedTrial], scorer: Scorer) -> float | None:
            scores = (scorer.figure(one, one.trial.scored_domains) for one in its)
            defined = [score for score in scores if score is not None]
            whole = len(its) == len(plan.test_domains) * len(plan.seeds)
            return fmean(defined) if whole and defined else None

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
        casn = [row.label for row in beside if row.label in self.casn_rows]
        shown = dict.fromkeys([best.label, *baseline, *casn[:1]])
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

    def headings(self, domains: Iterable[str]) -> list[str]:
        names = self.table.short_names
        return [names[domain] if self.holds_out else "all domains" for domain in domains]

    @property
    def validation_rule(self) -> str:
        return (TrainingDomain if self.record.rule.uses_test_data else self.record.rule).name

    @property
    def progress(self) -> str:
        kinds = ("finished", "stopped_early", "diverged", "failed", "pending")
        found = [f"{self.counts[k]:,} {k.replace('_', ' ')}" for k in kinds if self.counts[k]]
        return f"Trials: {', '.join(found)}."

    @property
    def placement(self) -> str:
        return describe_placement(self.record) or ""

    @property
    def has_checkpoints(self) -> bool:
        """Those that a sweep keeps are of its own rule's winners."""
        return self.settings.keep != "none" and self.settings.selection == self.record.rule.name

    def link(self, key: str | None = None) -> str | None:
        """To a trial's MLflow run, or to the experiment."""
        links = self.record.links
        url = links and (links.experiment_url if key is None else links.url(key))
        # A folder may come from someone else, and a javascript: address would run on a click.
        return url if url and url.startswith(("http://", "https://")) else None


def mean_shares(domains: dict[str, dict[str, float]]) -> dict[str, float]:
    """Largest first."""
    names = sorted({name for shares in domains.values() for name in shares})
    means = {n: sum(shares.get(n, 0) for shares in domains.values()) / len(domains) for n in names}
    return dict(sorted(means.items(), key=lambda item: -item[1]))


def leader(
    shares: dict[str, dict[str, float]], domains: Mapping[str, Seeds], space: Mapping[str, Searched]
) -> tuple[str, float] | None:
    """The setting with half of the importance, if it also beats chance on half of the domains."""
    name, share = next(iter(mean_shares(shares).items()), ("", 0.0))
    if share < 0.5 or 2 * sum(beats_chance(domains[d], name, space) for d in shares) < len(shares):
        return None
    return name, share
