"""Columns that look like something other than features: ids, groups, splits, codes and texts."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casn.data.dataset import alike
from casn.data.problems import Findings, listed
from casn.data.splits import TEST, TRAIN, VAL
from casn.data.tables.columns import Roles, TableFile, as_text, is_text, shown
from casn.data.tables.encoding import MAX_CATEGORIES, Encoder
from casn.data.tables.features import GAPS, Column
from casn.data.tables.numbers import NUMERIC

SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "crossval"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}
SPLIT_NAME = r"(.+ )?(split|partition|fold|kfold)( id)?|set|subset|is (train|training|test|val)"
ROW_NAME = r"id|idx|index|row|level 0"
ID_NAME = r"(.+ )?(id|uuid|guid|key|nbr|nr|no|num|number)"
GROUP_NAME = (
    r"(patient|subject|participant|person|user|customer|client|student|speaker|author|household"
    r"|family|animal|slide|lesion|case|study|session|video|group)"
    r" ?(id|uuid|key|nbr|nr|no|num|number|code|name)?"
)
CODE_NAME = r"(.+ )?(id|code|type|category|zip|zipcode|postcode)"
AMOUNT = r"[$€£¥<>~]? ?[+\-−]?\d[\d.,' ]*(%|[$€£¥]|[^\W\d][\w/]{0,4})?"
DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b.*|\d{1,2}:\d\d.*"
FEW = 10
"""No more values than this may be splits or ordinary categories, and are no groups."""
SAMPLED = 200


@dataclass(frozen=True)
class _Guess:
    kind: str
    """id, group, split, codes, text, dates, amounts or rare."""
    distinct: int = 0
    usable: bool = True
    """For a group or a split: whether a sweep could run with it as that."""
    gaps: bool = False
    """For a group: whether only its gaps stand in the way."""


def review_columns(
    table: TableFile,
    roles: Roles,
    features: Mapping[int, Column],
    domain: np.ndarray,
    rows: np.ndarray,
    findings: Findings,
) -> tuple[str, ...]:
    """Warn of each such column and suggest its setting. Gives the notes for a table of results."""
    guesses = {}
    for column, name in enumerate(table.names):
        role = roles.of(column)
        if name and role in ("feature", "ignored", "unused", "image path"):
            guess = _by_name(table, column, domain, rows, features.get(column))
            if column in features and column not in roles.categorical:
                guess = guess or _by_cells(features[column])
            elif guess and guess.kind not in ("split", "group" if role != "ignored" else ""):
                continue
            if guess and not (guess.kind == "group" and column in roles.categorical):
                guesses[column] = guess
    review = _Review(table, roles, features, guesses, findings)
    review.ids_and_codes()
    review.groups()
    review.texts()
    review.spellings()
    return review.splits()


@dataclass(frozen=True)
class _Review:
    table: TableFile
    roles: Roles
    features: Mapping[int, Column]
    guesses: Mapping[int, _Guess]
    findings: Findings

    def ids_and_codes(self) -> None:
        if ids := self._of("id"):
            self._warn(
                f"{self._names(ids)} seems to number the rows, and is used as a feature. An id "
                "leaks the label of a sorted table. Name it in `data.ignore_columns`."
            )
            self._ignore(ids, "ids, not features")
        if dates := self._of("dates"):
            self._warn(
                f"{self._names(dates)} seems to hold dates or times, each read as a category. "
                "Turn them into numbers, or name the column in `data.ignore_columns`."
            )
            self._ignore(dates, "dates")
        amounts = self._of("amounts")
        if scattered := [column for column in amounts if _mostly_rare(self.features[column])]:
            self._warn(
                f"{self._names(scattered)} seems to hold numbers with units, each read as a "
                "category of its own, so a model learns next to nothing from it. Remove the units "
                "to leave plain numbers, or name the column in `data.ignore_columns`."
            )
        if recurring := [column for column in amounts if column not in scattered]:
            self._warn(
                f"{self._names(recurring)} seems to hold numbers with units, each read as a "
                "category, so their order is lost. Remove the units to leave plain numbers. If "
                "they are codes and not amounts, name the column in `data.categorical_columns`."
            )
        if rare := self._of("rare"):
            self._warn(
                f"{self._names(rare)} has so many categories that little is learnt from it: only "
                f"frequent ones are told apart, at most {MAX_CATEGORIES}. Merge them into fewer."
            )
        if codes := self._of("codes"):
            self._warn(
                f"{self._names(codes)} seems to hold codes, which are read as amounts. "
                "Name such a column in `data.categorical_columns`."
            )
        for column in codes:
            name = self.table.names[column]
            self.findings.suggest("categorical_columns", name, "codes, not amounts")

    def groups(self) -> None:
        # The coarsest first: a patient has slides, and keeping patients whole keeps slides whole.
        groups = sorted(self._of("group"), key=lambda column: self.guesses[column].distinct)
        usable = [c for c in groups if self.guesses[c].usable and self.roles.group is None]
        if not usable:
            groups = [column for column in groups if column in self.features]
        if not groups:
            return
        fixes = []
        if usable:
            name = self.table.names[usable[0]]
            self.findings.suggest("group_column", name, "rows that share it stay on one side")
            fixes.append(f"Set `data.group_column` to {name} to keep each on one side of a split.")
        gappy = [c for c in groups if self.guesses[c].gaps and self.roles.group is None]
        if gappy and not usable:
            name = self.table.names[gappy[0]]
            fix = "may lie on both sides of a split: fill its gaps, and make it the group_column"
            self._ignore(gappy[:1], f"a {name} {fix}")
            fixes.append(f"A {name} {fix}.")
        if others := [c for c in groups if c in self.features and c not in usable[:1]]:
            self._ignore(others, "ids, not features")
            fixes.append(f"Name {self._names(others)} in `data.ignore_columns`.")
        verb = "looks like a group" if len(groups) == 1 else "look like groups"
        self._warn(
            f"{self._names(groups)} {verb} of rows, which a model can learn to recognise. "
            + " ".join(fixes)
        )

    def texts(self) -> None:
        texts = self._of("text")
        others = len(self.features.keys() - self.guesses.keys())
        others += len(self._of("codes") + self._of("amounts") + self._of("rare"))
        if texts:
            (self.findings.warn if others else self.findings.refuse)(
                f"{self.table.path}: {self._names(texts)} seems to hold free text, from which "
                "nothing is learnt as a category. Name it in `data.text_column` to train on the "
                "text alone, or in `data.ignore_columns`."
            )
        elif self.features and all(
            feature.categories and column in self._of("id")
            for column, feature in self.features.items()
        ):
            self.findings.refuse(
                f"{self.table.path} has no feature whose values repeat. Name texts in "
                "`data.text_column`, or make images' paths of ids with `data.image_path`."
            )
        if texts and others <= 2:
            longest = max(texts, key=lambda c: sum(map(len, self.features[c].categories or ())))
            self.findings.suggest("text_column", self.table.names[longest], "it holds free text")
        else:
            self._ignore(texts, "free text, which text_column would use alone")

    def spellings(self) -> None:
        cases = [
            f"column {feature.name}: {' and '.join(map(shown, names))}"
            for column, feature in self.features.items()
            if feature.categories and column not in self.guesses
            for names in alike(feature.categories)
        ]
        if cases:
            self.findings.warn(
                f"{self.table.path} has categories that differ only in case, spacing or a final "
                "dot. Frequent ones are kept apart. Give each category one name.",
                cases,
            )

    def splits(self) -> tuple[str, ...]:
        splits, notes = self._of("split"), []
        for column in splits:
            name, usable = self.table.names[column], self.guesses[column].usable
            fixes = []
            if self.roles.split is None:
                notes.append(f"the table's own splits in the column {name} were not used")
                codes = "" if usable else ", with `data.split_values` for its codes"
                fixes.append(f"To use its splits, name it in `data.split_column`{codes}.")
            chosen = usable and self.roles.split is None and column == splits[0]
            if chosen and column not in self.roles.ignored:
                self.findings.suggest("split_column", name, "the table has its own splits")
            else:
                self._ignore([column], "splits, which split_column and split_values would use")
            if column in self.features:
                fixes.append("It is used as a feature unless `data.ignore_columns` names it.")
            if fixes:
                self._warn(f"{name} looks like a split. {' '.join(fixes)}")
        return tuple(notes)

    def _of(self, kind: str) -> list[int]:
        return [column for column, guess in self.guesses.items() if guess.kind == kind]

    def _names(self, columns: list[int]) -> str:
        return listed([self.table.names[column] for column in columns], 12)

    def _warn(self, message: str) -> None:
        self.findings.warn(f"{self.table.path}: {message}")

    def _ignore(self, columns: list[int], reason: str) -> None:
        for column in columns:
            if column in self.features:
                self.findings.suggest("ignore_columns", self.table.names[column], reason)


def _by_name(
    table: TableFile, column: int, domain: np.ndarray, rows: np.ndarray, feature: Column | None
) -> _Guess | None:
    """The name raises the suspicion, and the cells must bear it out."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", table.names[column]).strip().lower()
    if feature is None:
        first = [] if table.holds_images(column) else itertools.islice(table.stream(column), 1)
    else:
        first = (feature.categories or ())[:1]
    spelt = any(as_text(cell).lower() in SPLIT_SPELLINGS for cell in first)
    split, row, an_id, group, code = (
        bool(re.fullmatch(pattern, words))
        for pattern in (SPLIT_NAME, ROW_NAME, ID_NAME, GROUP_NAME, CODE_NAME)
    )
    if not (spelt or split or row or an_id or group or code):
        return None
    cells = table.read([column])[0]
    if not (is_text(cells) or any(test(cells.type) for test in NUMERIC)):
        return None
    coded = cells.take(rows).dictionary_encode(null_encoding="encode")
    distinct, codes = len(coded.dictionary), coded.indices.to_numpy()
    names = [as_text(cell) for cell in coded.dictionary[:FEW].to_pylist()]
    sides = np.array([SPLIT_SPELLINGS.get(name.lower(), -1) for name in names])
    if 1 < distinct <= FEW and (split or len(set(sides) - {-1}) > 1):
        trains = np.unique(domain[sides[codes] == TRAIN])
        return _Guess("split", usable=sides.min() >= 0 and len(trains) == domain.max() + 1)
    numbers = feature is not None and feature.categories is None
    if feature and numbers and np.nansum(feature.values % 1):
        return _Guess("id") if row else None
    if (row or an_id or group) and distinct == len(rows):
        return _Guess("id")
    many = words.split()[-1:] == ["id"] and distinct > max(5 * FEW, len(rows) / 20)
    if many or (distinct > FEW and (group or words == "id")):
        pairs = pa.array(codes * (domain.max() + 1) + domain).unique().to_numpy()
        gaps = pc.is_in(coded.dictionary.cast(pa.string()), pa.array([*GAPS, "?", None]))
        # Groups that most domains share would leave nothing to train on.
        spread = len(pairs) / distinct > max(1.5, (domain.max() + 1) / 2)
        # So would one group to a domain, as when each domain is a subject.
        whole = np.median(np.bincount(pairs % (domain.max() + 1))[domain]) < 2
        if spread or whole or not gaps.true_count:
            return _Guess("group", distinct, usable=not (spread or whole))
        return _Guess("group", distinct, usable=False, gaps=True)
    if row:
        return _Guess("id")
    return _Guess("codes") if code and numbers and distinct > 2 else None


def _by_cells(feature: Column) -> _Guess | None:
    values, names = feature.values, feature.categories
    if names is None:
        counts = all(np.array_equal(part[1:], part[:-1] + 1) for part in (values[:FEW], values))
        return _Guess("id") if counts and len(values) > 1 else None
    if len(names) < FEW:
        return None
    sample = names[:: len(names) // SAMPLED + 1]
    for kind, pattern in (("dates", DATE), ("amounts", AMOUNT)):
        if np.mean([bool(re.fullmatch(pattern, name)) for name in sample]) > 0.9:
            return _Guess(kind)
    share = len(names) / np.isfinite(values).sum()
    # Chinese and Japanese have no spaces between words.
    words = np.mean(
        [max(len(name.split()), sum(c > "\u3000" for c in name) / 2) for name in sample]
    )
    if (share > 0.5 and words >= 3) or (len(names) > 10 * FEW and words >= 6):
        return _Guess("text")
    if share > 0.9:
        return _Guess("id")
    return _Guess("rare") if _mostly_rare(feature) else None


def _mostly_rare(feature: Column) -> bool:
    """Whether few rows have a category that is frequent enough for a model to be told of it."""
    values, names = feature.values, feature.categories or ()
    known = np.array(Encoder.fit(feature.name, values, names).positions(names)) >= 0
    return bool(known[values[np.isfinite(values)].astype(int)].mean() < 0.25)
