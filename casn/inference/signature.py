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
    text_column: str | None = None
    pixel_range: tuple[float, ...] = ()
    encoders: tuple[Encoder, ...] = ()
    """For each of `columns`, if the table of training had categories or gaps."""
    missing: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    """Further columns of new input that are no features, where those go by their position."""

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        typed: dict[str, Any] = {
            **{key: tuple(stored[key]) for key in ("shape", "answers", "pixel_range", "missing")},
            "columns": dict(stored["columns"]),
            "encoders": tuple(Encoder(**one) for one in stored["encoders"]),
        }
        return cls(**{**stored, **typed})

    def stored(self) -> dict[str, Any]:
        """The columns are pairs, as JSON's objects have no order."""
        fields = asdict(self) | {"columns": list(self.columns.items())}
        return {key: value for key, value in fields.items() if key != "extras"}

    @property
    def takes_images(self) -> bool:
        return len(self.shape) == 3
