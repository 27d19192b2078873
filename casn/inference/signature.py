"""What a model takes."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from casn.data.tables.encoding import Encoder


@dataclass(frozen=True, kw_only=True)
class Signature:
    shape: tuple[int, ...]
    """Of one example, once it is read."""
    features: int | None = None
    """How many the members take, unless they take the image itself."""
    columns: dict[str, int] = field(default_factory=dict)
    """Each feature column's width. Empty after training on arrays."""
    answers: tuple[str, str]
    """The label's and the domain's column, which new input may have or lack."""
    image_column: str | None
    image_path: str | None = None
    texts: tuple[str, ...] = ()
    """The columns of a model of texts."""
    pixel_range: tuple[float, ...] = ()
    encoders: tuple[Encoder, ...] = ()
    """For each of `columns`, if the table of training had categories or gaps."""
    missing: tuple[str, ...] = ()
    units: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        typed: dict[str, Any] = {
            **{key: tuple(value) for key, value in stored.items() if isinstance(value, list)},
            "columns": dict(stored["columns"]),
            "encoders": tuple(Encoder(**one) for one in stored["encoders"]),
        }
        return cls(**{**stored, **typed})

    def stored(self) -> dict[str, Any]:
        """The columns are pairs, as JSON's objects have no order."""
        return asdict(self) | {"columns": list(self.columns.items())}

    @property
    def feature_names(self) -> list[str]:
        """The column behind each feature."""
        widths = self.columns | {one.name: one.width + one.flag for one in self.encoders}
        names = [name for name, width in widths.items() for _ in range(width)]
        return names or [f"x[:, {feature}]" for feature in range(self.shape[0])]

    @property
    def takes_images(self) -> bool:
        return len(self.shape) == 3
