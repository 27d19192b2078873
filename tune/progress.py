"""Progress on standard error: one live display in a terminal, and plain lines elsewhere."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from statistics import fmean

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from analysis.record.activity import Placement, describe_failure
from analysis.record.schema import Cell, short_label
from analysis.record.sweep import Record
from analysis.record.wording import duration
from analysis.selection.outcomes import count_trials, describe_counts, outcome
from casn.data.images.feature_cache import FeatureCache, Shard
from casn.metrics import Metric
from tune.events import Listener, TrialResult

PLAIN_SECONDS = 15
MOST_COLUMNS = 8
"""More held-out domains than this are shown as their mean."""


class _Meter:
    """Counts work, estimates the time left, and has rich draw both.

    rich's own estimate stands still between results, and trusts two that arrive together.
    """

    def __init__(self, done: int, total: int, headline: Callable[[], str]) -> None:
        self.done, self.total, self.headline = done, total, headline
        self.console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self.live = self.console.is_interactive
        self.details: RenderableType | None = None
        self.first: tuple[float, int] | None = None
        self.finish_at: float | None = None
        self.printed_at = 0.0

    def advance(self, amount: int) -> None:
        now, self.done = time.monotonic(), self.done + amount
        # The pace is measured from the first result, which leaves out the workers' start.
        since, done_then = self.first = self.first or (now, self.done)
        if now - since > 3:
            pace = (now - since) / (self.done - done_then)
            self.finish_at = now + pace * (self.total - self.done)
        if not self.live and (now - self.printed_at > PLAIN_SECONDS or self.done == self.total):
            self.print_line()

    def line(self) -> str:
        if self.finish_at is None or self.done == self.total:
            return self.headline()
        return f"{self.headline()}; about {duration(self.finish_at - time.monotonic())} left"

    def print_line(self) -> None:
        self.printed_at = time.monotonic()
        self.say(self.line())

    def say(self, text: str) -> None:
        self.console.print(text, soft_wrap=True)

    def __rich__(self) -> RenderableType:
        bar = ProgressBar(self.total, self.done, width=min(60, self.console.width))
        grid = Table.grid()
        grid.add_row(bar)
        return Group(Text(self.line()), grid, *([self.details] if self.details else []))

    @contextmanager
    def shown(self) -> Iterator[None]:
        if self.live:
            with Live(self, console=self.console, refresh_per_second=1):
                yield
        else:
            self.print_line()
            yield


@contextmanager
def feature_progress(
    cache: FeatureCache, missing: Sequence[Shard]
) -> Iterator[Callable[[int], None]]:
    total, noun = cache.size, cache.noun
    done = total - sum(len(shard.files) for shard in missing)
    meter: _Meter = _Meter(done, total, lambda: f"Features: {meter.done:,} of {total:,} {noun}")
    with meter.shown():
        yield meter.advance


class SweepProgress(Listener):
    """Shows the rule's score alone: people stop and change sweeps by what they see here."""

    def __init__(self, record: Record, remaining: int) -> None:
        self.record, self.warned = record, set[str]()
        self.metric = record.manifest.metric
        self.measure = f"{'oracle' if record.rule.uses_test_data else 'validation'} {self.metric}"
        # Failures are about to be retried, so they count as pending.
        done = [trial for trial in record.planned() if trial.status != "failed"]
        self.counts = count_trials(done, record.size)
        held_out = record.manifest.plan.test_domains
        self.columns = [(short_label(domains), [domains]) for domains in held_out]
        if len(held_out) > MOST_COLUMNS:
            self.columns = [(f"mean of {len(held_out)}", held_out)]
        self.display = ExitStack()
        self.meter = _Meter(record.size - remaining, record.size, self._headline)

    def _headline(self) -> str:
        return f"{self.record.manifest.name}: {describe_counts(self.counts)}"

    def on_sweep_start(self) -> None:
        self.best = {cell: self._best(cell) for cell in self.record.cells}
        self._redraw()
        self.display.enter_context(self.meter.shown())

    def on_placement(self, placement: Placement) -> None:
        if placement.at_once:
            self.meter.say(placement.describe(self.record.manifest))

    def on_sweep_end(self) -> None:
        self.display.close()

    def __exit__(self, *exception: object) -> None:
        self.display.close()

    def on_trial_end(self, result: TrialResult) -> None:
        trial = result.trial
        self.counts[trial.status] += 1
        self.counts["pending"] -= 1
        if trial.status == "failed" and self.counts["failed"] <= 5:
            self.meter.say(f"{trial.name} failed: {describe_failure(trial)}")
        if cause := trial.worker.get("unsaved"):
            self._warn_once("unsaved", f"{trial.name} could not save its progress: {cause}.")
        if growth := trial.worker.get("grew_bytes"):
            self._warn_once(
                "grew",
                f"A worker's memory had grown by {growth / 1e9:.1f} GB after {trial.name}, so it "
                "was replaced. Check whether an algorithm keeps data between trials.",
            )
        if trial.cell in self.best:
            pick = self.record.rule.pick(trial)
            rivals = self.best[trial.cell], pick.val_score if pick else None
            known = [score for score in rivals if score is not None]
            self._update(trial.cell, max(known, key=self.metric.merit, default=None))
        for cell in self.record.served.get(trial.cell, ()):
            self._update(cell, self._best(cell))
        self._redraw()
        self.meter.advance(1)

    def _warn_once(self, topic: str, text: str) -> None:
        if topic not in self.warned:
            self.warned.add(topic)
            self.meter.say(f"Warning: {text}")

    def _update(self, cell: Cell, best: float | None) -> None:
        self.best[cell] = best
        if self.meter.live or not self._are_done([cell]):
            return
        cells = [one for one in self.best if one.row == cell.row]
        if self._are_done(cells):
            scores = [score for one in cells if (score := self.best[one]) is not None]
            lacking = len(cells) - len(scores)
            mean = self.metric.shown(_mean(scores))
            found = [f"best {self.measure} {mean} on average"] if scores else []
            found += [f"{lacking} of its {len(cells)} scores are missing"] if lacking else []
            self.meter.say(f"{cell.row} is done: {'; '.join(found)}")

    def _are_done(self, cells: Sequence[Cell]) -> bool:
        record, budgets = self.record, self.record.manifest.plan.budgets
        full = all(len(record.cells[cell]) == budgets[cell.row] for cell in cells)
        return full and all(outcome(record, cell).complete for cell in cells)

    def _best(self, cell: Cell) -> float | None:
        winner = outcome(self.record, cell).winner
        return None if winner is None else winner.val_score

    def _redraw(self) -> None:
        if not self.meter.live:
            return
        plan = self.record.manifest.plan
        labels = [label for label, _ in self.columns]
        needed = sum(max(len(label), 5 * len(plan.seeds)) + 2 for label in labels) + 12
        each_seed = needed <= self.meter.console.width
        which = "one for each seed" if each_seed else "mean over the seeds"
        table = Table("held out", *labels, box=None, pad_edge=False)
        for row in plan.budgets:
            scores = [
                [_mean(self.best[Cell(row, one, seed)] for one in held_out) for seed in plan.seeds]
                for _, held_out in self.columns
            ]
            table.add_row(row, *(_scores(seeds, each_seed, self.metric) for seeds in scores))
        title = f"Best {self.measure} so far{self.metric.in_unit}, {which}:"
        self.meter.details = Group(Text(title), table)


def _mean(scores: Iterable[float | None]) -> float | None:
    known = [score for score in scores if score is not None]
    return fmean(known) if known else None


def _scores(seeds: list[float | None], each_seed: bool, metric: Metric) -> str:
    if not each_seed:
        seeds = [_mean(seeds)]
    figures = ("–" if score is None else metric.format(metric.figure(score)) for score in seeds)
    return " ".join(figure.rjust(4) for figure in figures)
