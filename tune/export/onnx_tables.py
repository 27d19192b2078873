"""A table's gap filling and categories as an ONNX graph, from raw columns to a network's input."""

import functools
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import pandas as pd
from onnx import TensorProto, helper, numpy_helper

from casn.data.labels import plain_spelling
from casn.data.tables.encoding import GAPS, Encoder, loosely, stated_gaps
from casn.data.tables.table import as_text
from casn.inference.signature import Signature

PATTERNS_OPSET = 20
"""The first with regular expressions."""
SPACE = r"[\s\pZ\v\x1c-\x1f\x85]*"
UNKNOWN = "a category that the model has never seen"


class Columns:
    """The nodes that take one input for each column, named as it is, and give `output`."""

    def __init__(self, signature: Signature, output: str, reserved: list[str]) -> None:
        self.signature, self.output = signature, output
        words = {gap for name in signature.columns for gap in self._gaps(name)}
        self.gaps = sorted(g for g in words if g in self._gaps("") or not self._sentinels([g]))
        """Those that are no numbers, or are gaps in every column."""
        self.has_patterns = any(one.categories is not None for one in signature.encoders)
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
                respelt = [f" {name.upper().replace(' ', '_')}" for name in encoder.categories]
                spellings = [*encoder.categories, *respelt, *self._gaps(encoder.name)[:4], UNKNOWN]
                values = np.resize(rng.permutation(np.array(spellings, object)), len(drawn))
            elif encoder.width > 1:
                values = drawn[:, start : start + encoder.width]
            else:
                values = drawn[:, start].copy()
                if self.signature.encoders:
                    gaps = [math.nan, *self._sentinels(self._gaps(encoder.name))]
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
        for sentinel in self._sentinels(self._gaps(encoder.name)):
            marked = self._add("Equal", values, self._constant(np.float32(sentinel)))
            gap = self._add("Or", gap, marked)
        filled = self._add("Where", gap, self._constant(np.float32(encoder.median)), values)
        return [filled, self._add("Cast", gap, to=TensorProto.FLOAT)] if encoder.flag else [filled]

    def _categories(self, name: str, encoder: Encoder) -> list[str]:
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.STRING, ["n"]))
        gaps = "|".join(map(_exactly, self._gaps(encoder.name)))
        gap = self._add("RegexFullMatch", name, pattern=gaps)
        there, plain = self._add("Not", gap), Counter(map(loosely, encoder.categories or ()))
        hot = []
        for category in encoder.categories or ():
            spelt = _respellings if plain[loosely(category)] == 1 else _exactly
            hot.append(
                self._add("And", there, self._add("RegexFullMatch", name, pattern=spelt(category)))
            )
        axis = self._constant(np.array([1]))
        floats = (
            self._add("Cast", one, to=TensorProto.FLOAT) for one in hot + [gap] * encoder.flag
        )
        return [self._add("Unsqueeze", one, axis) for one in floats]

    def _gaps(self, column: str) -> list[str]:
        return [*map(as_text, stated_gaps(self.signature.missing, column)), *sorted(GAPS)]

    @staticmethod
    def _sentinels(gaps: Sequence[str]) -> list[float]:
        """The numbers that stand for a gap, such as -999."""
        numbers = pd.to_numeric(pd.Series(gaps, dtype=object), errors="coerce")
        return numbers.dropna().astype(float).tolist()

    def _constant(self, value: Any) -> str:
        return self._add("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def _add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{self.output}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output


def _exactly(text: str) -> str:
    return SPACE + _escaped(text) + r"(\.0)?" * text.removeprefix("-").isdecimal() + SPACE


def _respellings(category: str) -> str:
    """A pattern of all that `loosely` takes for this category."""
    if number := re.fullmatch(r"(\d+)\.(\d*)", loosely(category)):
        fraction = f"[.,]{number[2]}0*" if number[2] else "([.,]0*)?"
        return rf"{SPACE}\+?0*{number[1]}{fraction}{SPACE}"
    between, plain = f"({SPACE}_?)*", plain_spelling(category)
    # A letter such as ß stands for two, so the category's own letters make a second pattern.
    forms = dict.fromkeys([plain, re.sub(r"[\s_]|\.$", "", category) or plain])
    words = (between.join(map(_letter, form)) for form in forms)
    end = "([.,]0+)?" if re.fullmatch(r"-\d+", plain) else ""
    return rf"{between}({'|'.join(words)}){end}{between}\.?{between}"


def _letter(letter: str) -> str:
    same = {letter, *_letters()[plain_spelling(letter)]}
    same |= {unicodedata.normalize("NFD", one) for one in same}
    return f"({'|'.join(map(_escaped, sorted(same)))})"


@functools.cache
def _letters() -> dict[str, list[str]]:
    """By their plain spelling, such as A and its full-width form under a."""
    letters = defaultdict(list)
    for letter in map(chr, (*range(0xD800), *range(0xE000, 0x10000))):
        letters[plain_spelling(letter)].append(letter)
    return letters


def _escaped(text: str) -> str:
    return "".join(rf"\x{{{ord(letter):x}}}" for letter in text)
