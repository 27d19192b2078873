"""How to read a data set. Each field is a key of the spec's `data` section, and a flag."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

NO_GROUPS = "none"


def _key(metavar: str, meaning: str, default: Any = None, *, tables: bool = True) -> Any:
    """A closing "Default: …" stands in docs/reference.md in place of the value."""
    about = {"metavar": metavar, "meaning": meaning, "tables": tables}
    return field(default=default, metadata=about)


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    label_column: str | None = _key("NAME", "The column of classes. Default: `label`")
    domain_column: str | None = _key(
        "NAME", "The column of domains. Default: `domain`, or in a folder of tables the file's name"
    )
    image_column: str | None = _key(
        "NAME",
        "Train on images. This column holds their paths, relative to the table, or in Parquet "
        "their bytes. Default: a column that holds images",
    )
    image_path: str | None = _key(
        "PATTERN", "Train on images whose paths are made from columns, as in `images/{id}.png`."
    )
    text_column: str | Sequence[str] | None = _key(
        "NAME",
        "Train on the text in this column alone, or in several. Default: the columns of free "
        "text, if there are at most two other features",
    )
    group_column: str | None = _key(
        "NAME",
        "Rows that share a value in this column, such as a patient's number, stay on one side of "
        "every split. With `none`, there are no groups. Default: a column that looks like one",
    )
    subgroup_column: str | None = _key(
        "NAME",
        "A column that divides each class into subgroups, for `metric: worst_group` and "
        "`balance: subgroups`. The model does not see it.",
    )
    split_column: str | None = _key(
        "NAME",
        "A column that says whether a row is `train`, `val` or `test`. It implies `splits: "
        "given`. Default: a column of those words, if every domain has `train` rows",
    )
    split_values: Mapping[str, Sequence[str]] | None = _key(
        "SPLIT=VALUE",
        "Which codes in the split column mean `train`, `val` and `test`, as in `train=0`, or in "
        "a spec `{train: 0}`.",
    )
    feature_columns: tuple[str, ...] = _key(
        "NAME", "Columns that are features, whatever they look like.", ()
    )
    ignore_columns: tuple[str, ...] = _key(
        "NAME", "Columns that the model must not learn from, besides ids and dates.", ()
    )
    categorical_columns: tuple[str, ...] = _key(
        "NAME", "Columns whose numbers are codes and not amounts.", ()
    )
    missing: tuple[str, ...] | None = _key(
        "TEXT",
        "More ways to write a gap, such as `-999`, or for one column `chol=0`. The codes that are "
        "found are added, unless a spec gives an empty list.",
    )
    decimal: Literal[".", ","] | None = _key(
        "MARK",
        "A CSV table's decimal mark, a point or a comma. Default: found from the numbers",
    )
    positive: tuple[str, ...] = _key(
        "LABEL", "Make two classes: these labels against all others.", (), tables=False
    )
    splits: Literal["random", "given"] | None = _key(
        "random|given",
        "`random` splits each domain afresh for each seed. `given` keeps the data's own train, "
        "val and test parts. Default: `given` if it has such, and every domain has `train`",
        tables=False,
    )
    copies: Literal["together", "apart"] = _key(
        "together|apart",
        "Whether copies of a row, text or image stay `together` on one side of every split, or "
        "may fall `apart`.",
        "together",
        tables=False,
    )
    infer: bool = _key(
        "",
        "Whether to guess and mend. Without, every column that has no stated role is a feature, "
        "and every cell and label counts as it is written.",
        True,
        tables=False,
    )
    min_domain_size: int | None = _key(
        "N", "Leave out the domains that have fewer examples than this.", tables=False
    )
    pixel_range: tuple[float, ...] = _key(
        "LOW HIGH",
        "The values of black and white in images of more than 8 bits. Default: 0 to 65,535",
        (),
        tables=False,
    )
    skip_damaged: bool = _key(
        "", "Leave out and record the images that cannot be read.", False, tables=False
    )
    mnist: str | None = _key(
        "DIR",
        "The folder with MNIST's files. Default: where `casn data download mnist` puts them",
        tables=False,
    )

    @property
    def given_splits(self) -> bool:
        return self.splits == "given" or self.split_column is not None

    @property
    def group(self) -> str | None:
        return None if (self.group_column or "").lower() == NO_GROUPS else self.group_column

    @property
    def texts(self) -> tuple[str, ...]:
        names = self.text_column or ()
        return (names,) if isinstance(names, str) else tuple(names)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """From a spec's section or a command's flags, where None stands for the default."""
        chosen: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in given.items()
            if value is not None
        }
        return cls(**chosen)

    def changes(self, before: "DataOptions") -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value != getattr(before, key)}


KEYS = {key.name: key for key in fields(DataOptions)}
