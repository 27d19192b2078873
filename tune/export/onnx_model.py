"""A model as one ONNX file, which is checked against the model before it is written."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from casn._version import __version__
from casn.errors import InputError, first_line
from casn.files import new_output
from casn.inference.model import Model
from casn.inference.preprocessor import Preprocessor
from casn.models.featurizer import Featurizer
from casn.models.text import TextBackbone
from casn.models.winograd import WinogradConv2d
from tune.export.onnx_tables import PATTERNS_OPSET, Columns

OPSET = 18
TOLERANCE = 1e-4
"""Of a probability. Its logarithm gets `LOG_TOLERANCE`, which still tests a model that is sure."""
LOG_TOLERANCE = 1e-2
OUTPUTS = ["probabilities", "label"]
INNER = "casn/"
INSTEAD = "Export it with `--to mlflow` instead."
NO_LABEL = {"str": "", "int": -(2**63), "bool": -(2**63), "float": np.nan}
"""By the type of the labels. ONNX has no missing value, so booleans are 0 and 1."""
TEXTS = [
    "Good.",
    "A much longer text: 12 cafés, naïve readers and 東京, isn't it?",
    "Far TOO long. " * 200,
    "Not bad at all",
]


@dataclass(frozen=True, kw_only=True)
class _Form:
    """What the graph takes."""

    preprocessing: str
    """What is left for the user to do."""
    probes: Any
    """Made-up examples, as `Model.predict` takes them."""
    feed: dict[str, np.ndarray]
    """The same, as the graph takes them."""
    traced: dict[str, np.ndarray]
    """The same as the network takes them, after `columns`."""
    columns: Columns | None = None
    metadata: dict[str, str] = field(default_factory=dict)


class _Answers(nn.Module):
    """The probabilities, and the model's class or else one past the last."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        frozen = self.model.preprocessor.frozen
        if isinstance(frozen, TextBackbone) and mask is not None:
            x = frozen.of_tokens(x, mask)
        logits = self.model(x.permute(0, 3, 1, 2) if x.ndim == 4 else x)
        # A runtime's ReLU may turn a NaN into 0, so the input is looked at too.
        finite = (logits if x.ndim == 4 else torch.cat([logits, x], 1)).isfinite().all(1)
        if (limits := self.model.preprocessor.limits) and not self.model.allow_outliers:
            finite = finite & ~limits(x).any(1) if x.ndim == 2 else finite
        chances = torch.where(finite[:, None], logits.softmax(1), torch.nan)
        answer = self.model.calibrator.decide(logits)
        return chances, torch.where(finite, answer, len(self.model.classes))


def save_onnx(model: Model, output: Path) -> float:
    """Write `model`, loaded in fp32 on the CPU. Gives the largest difference in a probability."""
    if model.header.takes_texts and not model.header.backbone:
        raise InputError(f"{model.header.row} counts words in a way that ONNX cannot. {INSTEAD}")
    size = sum(tensor.nbytes for tensor in model.state_dict().values())
    if size >= onnx.checker.MAXIMUM_PROTOBUF:
        raise InputError(f"This model has {size / 1e9:.1f} GB, and an ONNX file holds 2. {INSTEAD}")
    form = _form(model.preprocessor)
    with _quiet("casn"):  # The probes are strange on purpose.
        expected = model.probabilities(form.probes).to_numpy()
    try:
        with _quiet("torch", "onnxscript", "onnx_ir"):
            content = _graph(model, form).SerializeToString()
        found = _run(content, form.feed)
    except Exception as error:  # Users' networks, and each library's, fail in their own ways.
        cause = first_line(error.__cause__ or error)
        raise InputError(f"This model cannot be written as ONNX ({cause}). {INSTEAD}") from error
    # No answer must be so on both sides.
    expected, found = np.nan_to_num(expected, nan=2), [np.nan_to_num(one, nan=2) for one in found]
    difference = max(float(np.abs(one - expected[: len(one)]).max()) for one in found)
    logs = [np.log(one.clip(1e-30) / expected[: len(one)].clip(1e-30)) for one in found]
    if not (difference <= TOLERANCE and all(np.abs(one).max() <= LOG_TOLERANCE for one in logs)):
        raise InputError(
            f"As ONNX, this model gives other probabilities, by up to {difference:.1e}, so it was "
            f"not written. Its answer may be random, or depend on the batch. {INSTEAD}"
        )
    with new_output(output) as file:
        file.write_bytes(content)
    return difference


def _form(preprocessor: Preprocessor) -> _Form:
    if isinstance(preprocessor.frozen, TextBackbone):
        return _text_form(preprocessor.frozen, preprocessor.signature.texts)
    signature, rng = preprocessor.signature, np.random.default_rng(0)
    if signature.takes_images:
        channels, height, width = signature.shape
        tints = rng.uniform(50, 200, (3, 1, 1, channels))
        pixels = rng.normal(tints, 40, (3, height, width, channels)).clip(0, 255).astype(np.uint8)
        colours = {1: "grey", 2: "its red and green"}.get(channels, "RGB")
        deep = ""
        if signature.pixel_range:
            deep = " Scale deep pixels from {:g} to {:g} onto 0 to 255.".format(
                *signature.pixel_range
            )
        return _Form(
            preprocessing=f"`image` is uint8 (n, {height}, {width}, {channels}). Turn each image "
            f"upright by its EXIF tag, lay it on white if it is transparent, take {colours}, and "
            f"resize it to {width} × {height} with Pillow's BILINEAR, without cropping."
            f"{deep} The model does the normalising.",
            probes=pixels.transpose(0, 3, 1, 2),
            feed={"image": pixels},
            traced={"image": pixels},
        )
    assert preprocessor.scaler is not None
    mean, std = (
        preprocessor.scaler.mean.numpy(),
        preprocessor.scaler.std.nan_to_num(posinf=0).numpy(),
    )
    x = (mean + std * rng.normal(size=(64, len(mean)))).astype(np.float32)
    if not signature.columns:
        return _Form(
            preprocessing=f"`x` is float32 (n, {len(mean)}): the features in the order of "
            "training. The model does the scaling.",
            probes=x,
            feed={"x": x},
            traced={"x": x},
        )
    columns = Columns(signature, f"{INNER}x", OUTPUTS)
    probes, feed = columns.probes(x)
    fills = "fills gaps, codes categories and scales"
    return _Form(
        preprocessing="Each input is a raw column; `columns` has its name in the table. Numbers "
        "are float32, with NaN for a gap. They are in the column's `units`, and categories are "
        "strings. Each string in `missing` is a gap. The model "
        + (f"{fills}." if signature.encoders else "scales. A row with a gap gets no label."),
        probes=probes,
        feed=feed,
        traced={"x": x},
        columns=columns,
        metadata={
            "columns": json.dumps({name: column for column, name in columns.names.items()}),
            "missing": json.dumps(columns.gaps),
            "units": json.dumps(signature.units),
        },
    )


def _text_form(backbone: TextBackbone, columns: tuple[str, ...]) -> _Form:
    from tokenizers import normalizers

    if not (backbone.pads and hasattr(backbone.tokenizer, "backend_tokenizer")):
        raise InputError(
            "This model cannot be written as ONNX, since its backbone takes no padded texts or "
            f"has a tokenizer that only transformers can run. {INSTEAD}"
        )
    tokenizer = copy.deepcopy(backbone.tokenizer.backend_tokenizer)
    tokenizer.enable_truncation(backbone.max_tokens, direction=backbone.tokenizer.truncation_side)
    tokenizer.enable_padding(direction="right", pad_id=backbone.tokenizer.pad_token_id or 0)
    steps = [normalizers.NFC(), normalizers.Strip()]
    steps += [normalizers.Lowercase()] if backbone.usage.lower_case else []
    steps += [] if tokenizer.normalizer is None else [tokenizer.normalizer]
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokens = tokenizer.encode_batch(TEXTS)
    feed = {
        "input_ids": np.array([one.ids for one in tokens]),
        "attention_mask": np.array([one.attention_mask for one in tokens]),
    }
    return _Form(
        preprocessing="`input_ids` and `attention_mask` are int64 (n, length). Get them from "
        "tokenizers.Tokenizer.from_str(metadata['tokenizer']).encode_batch(texts). Join the "
        "cells of several columns with a line break.",
        probes=pd.DataFrame(dict.fromkeys(columns[1:], "") | {columns[0]: TEXTS}),
        feed=feed,
        traced={name: values[:, :9].copy() for name, values in feed.items()},
        metadata={"tokenizer": tokenizer.to_str()},
    )


def _graph(model: Model, form: _Form) -> onnx.ModelProto:
    for layer in model.modules():  # These shortcuts of ours depend on the size of the batch.
        if isinstance(layer, WinogradConv2d):
            layer.__class__ = nn.Conv2d  # type: ignore[assignment]
        elif isinstance(layer, Featurizer):
            layer.channels_last = False
    axes = ["n", "length"][: len(form.traced)]
    # torch 2.6 takes no strings here, and under a named `Dim` it fixes the size of the batch.
    free = dict.fromkeys(range(len(axes)), torch.export.Dim.DYNAMIC)
    program = torch.onnx.export(
        _Answers(model).eval(),
        tuple(map(torch.from_numpy, form.traced.values())),
        input_names=list(form.traced),
        output_names=["probabilities", "answer"],
        dynamic_shapes=[free] * len(form.traced),
        opset_version=PATTERNS_OPSET if form.columns and form.columns.has_patterns else OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    whole = program.model_proto
    # A column may be called like any value inside.
    graph = whole.graph
    for given in graph.input:
        for axis, name in zip(given.type.tensor_type.shape.dim, axes, strict=False):
            axis.dim_param = name
    onnx.compose.add_prefix_graph(graph, INNER, rename_inputs=bool(form.columns), inplace=True)
    for part in (graph, *graph.node, *graph.input, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]  # They hold stack traces, with this machine's paths.
    names = [*model.classes, NO_LABEL[model.header.label_type]]
    kind = object if model.header.label_type == "str" else None
    classes = numpy_helper.from_array(np.array(names, kind), f"{INNER}classes")
    graph.initializer.append(classes)
    graph.node.append(helper.make_node("Identity", [f"{INNER}probabilities"], ["probabilities"]))
    graph.node.append(helper.make_node("Gather", [classes.name, f"{INNER}answer"], ["label"]))
    del graph.output[:]
    graph.output.add().CopyFrom(
        helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["n", len(names) - 1])
    )
    graph.output.add().CopyFrom(helper.make_tensor_value_info("label", classes.data_type, ["n"]))
    if form.columns:
        nodes = [*form.columns.nodes, *graph.node]
        del graph.node[:], graph.input[:]
        graph.node.extend(nodes)
        graph.input.extend(form.columns.inputs)
    whole.producer_name, whole.producer_version = "casn", __version__
    stated = {"classes": json.dumps(model.classes), "preprocessing": form.preprocessing}
    helper.set_model_props(whole, stated | form.metadata)
    onnx.checker.check_model(whole)
    return whole


def _run(content: bytes, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
    """The probabilities of all the probes, and of the first alone."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    first = {name: values[:1] for name, values in feed.items()}
    return [session.run(["probabilities"], batch)[0] for batch in (feed, first)]


@contextmanager
def _quiet(*names: str) -> Iterator[None]:
    levels = {name: logging.getLogger(name).level for name in names}
    try:
        for name in names:
            logging.getLogger(name).setLevel(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
