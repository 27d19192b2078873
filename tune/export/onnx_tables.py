"""A table's gap filling and categories as an ONNX graph, from raw columns to a network's input."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import pandas as pd
from onnx import TensorProto, helper, numpy_helper

from casn.data.tables.columns import as_text
from casn.data.tables.encoding import Encoder
from casn.data.tables.features import GAPS
from casn.inference.signature import Signature

ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 3
UNKNOWN = "a category that the model has never seen"


class Columns:
    """The nodes that take one input for each column, named as it is, and give `output`."""

    def __init__(self, signature: Signature, output: str, reserved: list[str]) -> None:
        self.signature, self.output = signature, output
        self.gaps = sorted(GAPS | {as_text(gap) for gap in signature.missing})
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.encoders = signature.encoders or [
            Encoder(name=name, width=width) for name, width in signature.columns.items()
        ]
        self.names: dict[str, str] = {}
        """Of the inputs, by column."""
        blocks = []
        for encoder in (one for one in self.encoders if one.width or one.flag):
            name = encoder.name
            while name in reserved or (name != encoder.name and name in signature.columns):
                name = f"input:{name}"
            self.names[encoder.name] = name
            read = self._numbers if encoder.categories is None else self._categories
            blocks += read(name, encoder)
        self.nodes.append(helper.make_node("Concat", blocks, [output], axis=1))

    def probes(self, drawn: np.ndarray) -> tuple[pd.DataFrame, dict[str, Any]]:
        """These features as rows with gaps and strange categories, for the model and the graph."""
        rng, start, cells = np.random.default_rng(0), 0, dict[str, Any]()
        for encoder in self.encoders:
            if encoder.categories is not None:
                spellings = [*self._spellings(encoder), *self.signature.missing, "", UNKNOWN]
                values = np.resize(rng.permutation(np.array(spellings, object)), len(drawn))
            elif encoder.width > 1:
                values = drawn[:, start : start + encoder.width]
            else:
                values = drawn[:, start].copy()
                if self.signature.encoders:
                    gaps = [math.nan, *self._sentinels()]
                    values[rng.choice(len(drawn), len(gaps))] = gaps
            cells[encoder.name], start = values, start + encoder.width + encoder.flag
        frame = pd.DataFrame({name: list(values) for name, values in cells.items()})
        return frame, {name: cells[column] for column, name in self.names.items()}

    def _numbers(self, name: str, encoder: Encoder) -> list[str]:
        shape = ["n", encoder.width] if encoder.width > 1 else ["n"]
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        if encoder.width > 1:
            return [name]
        values = self._add("Unsqueeze", name, self._constant(np.array([1])))
        if encoder.median is None:
            return [values]
        gap = self._add("IsNaN", values)
        for sentinel in self._sentinels():
            marked = self._add("Equal", values, self._constant(np.float32(sentinel)))
            gap = self._add("Or", gap, marked)
        filled = self._add("Where", gap, self._constant(np.float32(encoder.median)), values)
        return [filled, self._add("Cast", gap, to=TensorProto.FLOAT)] if encoder.flag else [filled]

    def _categories(self, name: str, encoder: Encoder) -> list[str]:
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.STRING, ["n"]))
        # The flag for gaps is the input after the categories'.
        hot = self._spellings(encoder) | dict.fromkeys(self.gaps, encoder.width)
        position = self._add(
            "LabelEncoder",
            name,
            domain=ML_DOMAIN,
            keys_strings=list(hot),
            values_int64s=list(hot.values()),
            default_int64=-1,
        )
        position = self._add("Unsqueeze", position, self._constant(np.array([1])))
        is_hot = self._add(
            "Equal", position, self._constant(np.arange(encoder.width + encoder.flag))
        )
        return [self._add("Cast", is_hot, to=TensorProto.FLOAT)]

    def _spellings(self, encoder: Encoder) -> dict[str, int]:
        """The graph matches text exactly, so it is told how pandas and spreadsheets respell it."""
        names = []
        for name in encoder.categories or ():
            names += [name, name.lower(), name.upper(), name.title(), name.capitalize()]
            with suppress(ValueError):
                names += [str(float(name)), as_text(float(name))]
        found = zip(names, encoder.positions([as_text(name) for name in names]), strict=True)
        return {name: at for name, at in found if at >= 0 and name not in self.gaps}

    def _sentinels(self) -> list[float]:
        """The numbers that stand for a gap, such as -999."""
        numbers = pd.to_numeric(pd.Series(self.signature.missing, dtype=object), errors="coerce")
        return numbers.dropna().astype(float).tolist()

    def _constant(self, value: Any) -> str:
        return self._add("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def _add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{self.output}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output
