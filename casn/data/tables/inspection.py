"""Deciding each column's role and kind. What the options state wins, and the rest is judged."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casn.data.dataset import Examples
from casn.data.labels import MISSING, respelt
from casn.data.options import NO_GROUPS, DataOptions
from casn.data.problems import Findings, counted, listed
from casn.data.splits import SPLIT_SPELLINGS, TRAIN
from casn.data.tables.encoding import stated_gaps
from casn.data.tables.features import DAYS, Column, Numbers
from casn.data.tables.images import pattern_fields
from casn.data.tables.numbers import FEW, HEAD, OTHER, find_unit, parse_numbers
from casn.data.tables.signs import are_groups, gap_codes, numbers_rows, tells_label
from casn.data.tables.table import UNNAMED, Table, as_text, is_text, matching
from casn.errors import InputError, ProblemsError

ROW_NAME = r"(.+ )?(id|uuid|guid|key|nbr|nr|no|num|number)|idx|index|row|level 0"
PERSON = "patient|subject|participant|person|user|customer|client|student|speaker|author|animal"
ID = " ?(id|uuid|key|nbr|nr|no|num|number|code|name)"
GROUP_NAME = rf"({PERSON}|household|family|slide|lesion|case|study|session|video|group)({ID})?"
SPLIT_NAME = r"(.+ )?(split|partition|fold|kfold)( id)?|set|subset|is (train|training|test|val)"
CODE_NAME = r"(.+ )?(id|code|type|category|zip|zipcode|postcode)"
DATE_NAME = r"(.+ )?(date|day|datetime|timestamp)"
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|\d\d?:\d\d"
    rf"|(\d\d?[-. ]+)?{MONTH}[- ](\d\d?,? )?(\d\d){{1,2}})([ T:].*)?|(19|20)\d\d-[01]\d"
)
UNREAD_NUMBER = (
    r'^(\(\pS?[\d.,]+\)|[\d.,]+-|="-?\d+[.,]\d+"|[０-９．，－]+|\d\d?(,\d\d)+,\d{3}[.\d]*)$'
)
"""As accountants write negative ones, as a formula, in wide digits, or in lakhs."""
LIKELY_GAPS = {"?", "-", "--", "–", "—", ".", "n.a.", "missing", "unknown", "\\n"}
"""Among numbers these are hardly anything else."""
MEND = (
    "Mend each, or list a word that marks a gap in `data.missing`. If the column holds codes, name "
    "it in `data.categorical_columns`, and if it is no feature, in `data.ignore_columns`."
)
SINGLE = ("label", "domain", "image", "split", "group", "subgroup")
"""The roles that one column has, under the key ROLE_column."""


def stated_roles(table: Table, options: DataOptions) -> dict[str, str]:
    """By column, as the table spells it. Where two keys name one, the earlier role counts."""
    if options.texts and (options.image_column or options.image_path):
        raise InputError(
            f"{table.path}: a model takes texts or images, not both. Leave out `data.text_column` "
            "or the setting for the images."
        )
    named = replace(options, group_column=options.group)
    asked = [("text", "text_column", name) for name in options.texts]
    for role in SINGLE:
        name = getattr(named, f"{role}_column") or role * (role in ("label", "domain"))
        asked += [(role, f"{role}_column", name)] * bool(name)
    path = pattern_fields(options.image_path) if options.image_path else ()
    asked += [("image path", "image_path", name) for name in path]
    asked += [("ignored", "ignore_columns", name) for name in options.ignore_columns]
    for key in ("feature_columns", "categorical_columns"):
        asked += [("feature", key, name) for name in getattr(options, key)]
    roles, faults = dict[str, str](), []
    for role, key, name in asked:
        commas = " Commas do not separate names: repeat the option, or in a spec write [a, b]."
        try:
            column = table.need(name, f"Check `data.{key}`.{commas * (',' in name)}")
            if role in ("label", "domain") and len(table.alike(name)) > 1:
                raise table.duplicate(name)
        except InputError as error:
            faults.append(str(error))
            continue
        # Copies of one text or image may well be a group.
        other = roles.setdefault(column, role)
        if other != role and role in SINGLE and (role != "group" or other not in ("image", "text")):
            keys = f"`data.{other}_column` and `data.{key}`"
            faults.append(f"{table.path}: {keys} must name different columns.")
    if faults:
        raise ProblemsError("\n".join(faults))
    return roles


def inspect(table: Table, examples: Examples, findings: Findings) -> tuple[Examples, list[Column]]:
    """The examples with their `roles` and all their `options` decided, and the feature columns.

    Those options give the same decisions and notes again.
    """
    options = _with_images(table, examples.options)
    roles = stated_roles(table, options)
    has_features = not (options.texts or options.image_column or options.image_path)
    free = [n for n in table.names if roles.get(n) in (None, "ignored", "image path", "feature")]
    unread = {n for n in free if n in table.streams or (len(table.alike(n)) > 1 and n in roles)}
    unread -= {n for n in unread if roles.get(n) == "feature"}
    columns = [Column.of(table, n, None) for n in dict.fromkeys(free) if n not in unread]
    features = [c for c in columns if has_features and roles.get(c.name, "feature") == "feature"]
    features = [c for c in features if c.name in roles or c.name not in table.row_names]
    coded = {table.find(name) for name in options.categorical_columns}
    for column in (c for c in features if options.infer and c.name not in coded):
        column.unit = DAYS if _are_dates(column) else find_unit(column.sample)
    numbers = Numbers.of(table, [c for c in features if c.name not in coded], options.decimal)
    numbers.parse(columns)

    kinds = dict.fromkeys(table.row_names, "row names")
    if options.infer:
        options = _with_gaps(table, options, features, findings)
        others = [c.numbers for c in [c for c in features if not c.wrong.any()][:20]]
        for column in (c for c in columns if roles.get(c.name) != "feature"):
            if kind := _looks_like(table, column, examples, others):
                kinds[column.name] = kind
        options = _with_parts(table, options, kinds, examples, findings)
        options = _with_features(options, features, kinds)
        roles = stated_roles(table, options)
    features = [c for c in features if roles.get(c.name, "feature") == "feature"]
    features = [] if options.texts else features
    options = _read_features(table, options, features, findings)
    numbers.check(features, MEND, findings)

    kinds |= {column.name: column.kind for column in features}
    roles |= dict.fromkeys((column.name for column in features), "feature")
    unused = "ignored" if features else "unused"
    decided = tuple((n, roles.get(n, unused), kinds.get(n, "")) for n in table.names)
    findings.notes += _notes(decided, features, examples) if options.infer else ()
    return replace(examples, options=options, roles=decided), features


def _with_images(table: Table, options: DataOptions) -> DataOptions:
    if options.texts or options.image_column or options.image_path:
        return options
    taken = stated_roles(table, options)
    images = [name for name in table.names if name not in taken and table.holds_images(name)]
    if len(images) > 1 or (images and options.feature_columns):
        raise InputError(
            f"{table.path} has images in {listed(images)}. Name the column to train on in "
            "`data.image_column`, or all of them in `data.ignore_columns`."
        )
    return replace(options, image_column=images[0]) if images else options


def _with_gaps(
    table: Table, options: DataOptions, features: list[Column], findings: Findings
) -> DataOptions:
    """A code is for its column alone if it could be a label, or is a real value in another."""
    found: dict[str, list[Column]] = {}
    for column in features if options.missing != () else ():
        codes = [as_text(code) for code in gap_codes(column.numbers)]
        if column.wrong.any() and is_text(column.cells):
            words = column.cells.filter(column.wrong).unique()
            words = words.filter(pc.is_in(pc.utf8_lower(words), pa.array(LIKELY_GAPS))).to_pylist()
            codes += [w for w in words if w == "?" or not np.isnan(column.values).all()]
        for code in codes if column.values.shape[1] == 1 else ():
            if code not in stated_gaps(options.missing, column.name):
                found.setdefault(code, []).append(column)
    missing = list(options.missing or ())
    for code, columns in found.items():
        real = any(replace(c).read_gaps([code]).any() for c in features if c not in columns)
        missing += (
            [f"{column.name}={code}" for column in columns]
            if real or code not in MISSING
            else [code]
        )
    gaps = {column.name: column.read_gaps(missing).sum() for column in features}
    if names := [name for name, count in gaps.items() if count]:
        cells = counted(sum(gaps.values()), "cell")
        findings.notes.append(f"{listed(missing)} read as a gap, in {cells} of {listed(names)}")
    return replace(options, missing=tuple(missing)) if found else options


def _are_dates(column: Column) -> bool:
    if any(test(column.cells.type) for test in (pa.types.is_timestamp, pa.types.is_date)):
        return True
    sample = column.sample[:200]
    dates = sum(bool(re.fullmatch(DATE, cell)) for cell in sample)
    return len(sample) > FEW and dates > 0.9 * len(sample)


def _looks_like(
    table: Table, column: Column, examples: Examples, others: Sequence[np.ndarray]
) -> str:
    """Its kind, unless it is an ordinary feature. Values come first, and names second."""
    values, size, cells = column.numbers, len(column.cells), column.cells
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", column.name).strip().lower()
    there, numeric = values[~np.isnan(values)], not column.wrong.any()
    if numeric and not len(there):
        return "empty"
    # Spreadsheets save a date as a count of days, and databases as one of seconds.
    if _are_dates(column) or (numeric and re.fullmatch(DATE_NAME, words) and there.min() > 10_000):
        return "dates"
    if not is_text(cells) and column.wrong.all():
        return "neither numbers nor words"
    if pa.types.is_nested(cells.type) or column.unit:
        return ""
    if (there[:HEAD] % 1).any() and column.wrong.mean() < 0.5 and _is_amount(column):
        return "row numbers" if numbers_rows(values, examples) else ""
    coded = cells.dictionary_encode(null_encoding="encode")
    keys, distinct = coded.indices.to_numpy(), len(coded.dictionary)
    sides = {SPLIT_SPELLINGS.get(as_text(c).lower()) for c in coded.dictionary[:FEW].to_pylist()}
    if 1 < distinct <= FEW and (re.fullmatch(SPLIT_NAME, words) or len(sides - {None}) > 1):
        return "splits"
    unique = distinct >= size - cells.null_count
    fewest = 2 if re.fullmatch(f"({PERSON}){ID}", words) else FEW
    if re.fullmatch(GROUP_NAME, words) and distinct > fewest and not unique:
        return "groups"
    # Chinese and Japanese have no spaces between words.
    sample = column.sample[:200] * (not numeric) or [""]
    length = np.mean([max(len(c.split()), sum(a > "\u3000" for a in c) / 2) for c in sample])
    if (distinct > max(FEW, size / 2) and length >= 3) or (distinct > 10 * FEW and length >= 6):
        return "free text"
    dense = len(there) == size and np.ptp(there) < 4 * distinct
    ranked = (values - there.min()).astype(int) if dense else keys
    if (dense or not numeric) and are_groups(ranked, examples.y, others):
        return "groups"
    if numeric and numbers_rows(values, examples):
        return "row numbers"
    many = words == "id" or (words.endswith(" id") and distinct > max(5 * FEW, size / 20))
    if many and distinct > FEW and not unique:
        return "groups"
    named = re.fullmatch(f"{ROW_NAME}|{GROUP_NAME}", words) and (unique or distinct > 0.95 * size)
    if size >= FEW and (named or (not _is_amount(column) and distinct > 0.9 * size)):
        return "ids"
    zeros = distinct <= 10 * FEW and any(re.fullmatch(r"0\d+", cell) for cell in column.sample)
    kinds = table.frame.dtypes.drop(column.name)
    as_strings = is_text(cells) and table.typed and any(kind.kind == "f" for kind in kinds)
    by_name = re.fullmatch(CODE_NAME, words) and distinct > 2
    return "codes" if numeric and (zeros or as_strings or by_name) else ""


def _is_amount(column: Column) -> bool:
    """Whether the cells that are no numbers, if any, are mistakes and not categories."""
    if not (column.wrong.any() and is_text(column.cells)) or column.unit:
        return True
    words, numbers = column.cells.filter(column.wrong).unique(), column.values[~column.wrong]
    if any(not np.isnan(parse_numbers(words[:HEAD], mark)).any() for mark in OTHER):
        return True  # They are numbers with the other decimal mark.
    if matching(words, UNREAD_NUMBER).sum() > FEW:
        return True
    numbers = numbers[~np.isnan(numbers)]
    if not len(numbers) or matching(words, r"^\pL+[-_. ]?\d").sum() >= 3:  # Such as V57.
        return False
    # A test that few took is mostly one word for "not done", and still a column of numbers.
    return len(numbers) >= column.wrong.sum() or len(words) < len(np.unique(numbers))


def _with_parts(
    table: Table,
    options: DataOptions,
    kinds: dict[str, str],
    examples: Examples,
    findings: Findings,
) -> DataOptions:
    """With the columns of groups and of splits."""
    domain, width, groups = examples.domain, len(examples.domains), {}
    for name in (name for name, kind in kinds.items() if kind == "groups"):
        cells, keys = table.distinct(name)
        pairs = pa.array(keys * np.int64(width) + domain).unique().to_numpy()
        if np.median(np.bincount(pairs % width)[domain]) > 1:
            groups[name] = len(cells)
        elif len(pairs) > len(cells) and not options.group_column:
            findings.refuse(
                f"{table.path}: several domains share one {name}, which a model could learn to "
                f"recognise. Make it the domain, or set `data.group_column` to none."
            )
    # The coarsest: a patient has slides, and keeping patients whole keeps slides whole.
    group = options.group_column or min(groups, key=groups.__getitem__, default=NO_GROUPS)
    options, ignored = replace(options, group_column=group), map(table.find, options.ignore_columns)
    for name in sorted({n for n, kind in kinds.items() if kind == "splits"} - {*ignored}):
        cells, keys = table.distinct(name)
        sides = np.array([SPLIT_SPELLINGS.get(as_text(cell).lower(), -1) for cell in cells])
        usable = sides.min() >= 0 and len(np.unique(domain[sides[keys] == TRAIN])) == width
        if usable and options.splits != "random" and not options.split_column:
            options = replace(options, split_column=name)
    return options


def _with_features(
    options: DataOptions, columns: list[Column], kinds: dict[str, str]
) -> DataOptions:
    """A column of a kind is no feature. Free text is used alone, if that leaves out little."""
    taken = options.group_column, options.split_column
    kinded = [c.name for c in columns if kinds.get(c.name) and c.name not in taken]
    texts = [name for name in kinded if kinds[name] == "free text"]
    codes = [name for name in kinded if kinds[name] == "codes"]
    rest = sum(c.name not in kinds for c in columns) + len(codes)
    if texts and rest <= 2 and not (options.feature_columns or options.categorical_columns):
        return replace(options, text_column=texts if texts[1:] else texts[0])
    return replace(
        options,
        ignore_columns=(*options.ignore_columns, *(name for name in kinded if name not in codes)),
        categorical_columns=(*options.categorical_columns, *codes),
    )


def _read_features(
    table: Table, options: DataOptions, features: list[Column], findings: Findings
) -> DataOptions:
    """Makes categories of the columns that hold such. The options gain every feature's name."""
    stated, mixed = {table.find(name) for name in options.categorical_columns}, []
    for column in features:
        if options.infer and UNNAMED.fullmatch(column.name) and column.name not in table.row_names:
            findings.refuse(
                f"{table.path}: {column.name} has values but no name. Name or remove it."
            )
        column.read_gaps(options.missing)
        has_numbers = not np.isnan(column.values).all()
        told = options.infer and column.name in table.codes
        if column.name in stated or told or not _is_amount(column):
            mixed += [column.name] * (has_numbers and column.name not in stated)
            column.categorise(options.missing)
        elif column.unit not in ("", DAYS) and is_text(column.cells):  # 0.05 may not mean 0.05%.
            bare = pc.equal(column.cells, column.bare).fill_null(False).to_numpy(False)
            column.wrong |= bare & (np.nan_to_num(column.values[:, 0]) != 0)
        if column.categories and options.infer:
            # No count chooses the spelling, or a held-out domain could reorder the inputs.
            each = np.arange(len(column.categories))
            column.categories, codes = respelt(column.name, column.categories, each, findings)
            rows = np.nan_to_num(column.values, nan=-1).astype(int)
            column.values = np.array([*codes, np.nan], np.float32)[rows]
    if not options.infer:
        return options
    plain = (c.name for c in features if c.name not in stated and c.name not in mixed)
    return replace(
        options,
        categorical_columns=(*options.categorical_columns, *mixed),
        feature_columns=tuple(plain),
    )


def _notes(
    decided: Sequence[tuple[str, str, str]], features: list[Column], examples: Examples
) -> Iterable[str]:
    if left := [f"{name} ({kind})" for name, role, kind in decided if role == "ignored" and kind]:
        yield f"left out of the features: {listed(left, 12)}"
    if not features and (rest := [n for n, role, _ in decided if role in ("unused", "feature")]):
        yield f"the model does not learn from {listed(rest)}"
    for name in (name for name, role, kind in decided if kind == "splits" and role != "split"):
        yield f"the table's own splits in the column {name} were not used"
    if units := [f"{column.name} ({column.unit})" for column in features if column.unit]:
        yield f"read as numbers in a unit: {listed(units)}"
    if codes := [c.name for c in features if any(map(str.isdecimal, c.categories or ()))]:
        yield f"numbers read as categories in {listed(codes)}"
    for column in (c for c in features if c.values.shape[1] == 1):
        if tells_label(column.numbers, examples.y):
            yield (
                f"{column.name} alone tells the label in all {len(examples.y):,} rows, so ignore "
                "it unless it is known before the label"
            )
