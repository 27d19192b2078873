"""A frozen text encoder."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from casn.errors import InputError
from casn.hashing import digest
from casn.models.names import parse_name
from casn.models.pretrained.common import architecture_of, hash_weights, loading
from casn.models.pretrained.hub import load_transformer, quiet_transformers
from casn.models.pretrained.sentences import POOLINGS, Usage, stated_steps, stated_usage

EXAMPLE = "hf:sentence-transformers/all-MiniLM-L6-v2"
PROBES = "Good.", "A much Longer text: 12 cafés, naïve tokenizers and 東京, isn't it?"
UNSTATED_MAX_TOKENS = 512
CPU_TOKENS, GPU_TOKENS = 512, 16_384
"""To a batch, with its padding."""


class TextBackbone(nn.Module):
    """Maps texts to features (n, width). Those of a text do not depend on the others."""

    architecture = ""

    def __init__(self, network: Any, tokenizer: Any, usage: Usage, steps: nn.Sequential) -> None:
        super().__init__()
        self.network, self.tokenizer, self.usage = network, tokenizer, usage
        self.steps = steps
        self.max_tokens = _max_tokens(network, tokenizer, usage)
        self.pads = True
        """Some networks mix padding into the other tokens, and so take one text at a time."""

    def forward(self, texts: Sequence[str]) -> Tensor:
        tokens = self._tokens(texts, self.max_tokens)
        order = sorted(range(len(texts)), key=lambda row: -len(tokens[row]))
        features = torch.cat([self._pooled(batch) for batch in self._batches(tokens, order)])
        return features[torch.tensor(order).argsort()]

    def cut_short(self, texts: Sequence[str]) -> list[int]:
        """The places of the texts whose ends the network never sees."""
        parts = (texts[start : start + 1024] for start in range(0, len(texts), 1024))
        tokens = itertools.chain.from_iterable(self._tokens(p, self.max_tokens + 1) for p in parts)
        return [row for row, ids in enumerate(tokens) if len(ids) > self.max_tokens]

    def describe_cut(self, cut: int, total: int) -> str:
        return (
            f"{cut:,} of {total:,} texts cut short at the backbone's limit of "
            f"{self.max_tokens:,} tokens"
        )

    def describe(self) -> dict[str, Any]:
        """All that determines a text's features, except the precision."""
        vocabulary = sorted(self.tokenizer.get_vocab().items())
        return {
            "weights": hash_weights(self),
            "architecture": self.architecture,
            "tokenizer": digest(vocabulary, self._tokens(PROBES, self.max_tokens)),
            "pooling": " and ".join(self.usage.pooling),
            "max_tokens": self.max_tokens,
            **({"steps": ", ".join(type(s).__name__ for s in self.steps)} if self.steps else {}),
        }

    def _tokens(self, texts: Sequence[str], limit: int) -> list[list[int]]:
        texts = [text.lower() for text in texts] if self.usage.lower_case else list(texts)
        tokens = self.tokenizer(texts, truncation=True, max_length=limit)["input_ids"]
        # A tokenizer without marks for start and end may leave nothing of a text.
        return [ids or [self.tokenizer.unk_token_id or 0] for ids in tokens]

    def _batches(self, tokens: list[list[int]], order: list[int]) -> Iterator[list[list[int]]]:
        """`order` has the longest first, so that a batch needs little padding."""
        room, start = CPU_TOKENS if self.network.device.type == "cpu" else GPU_TOKENS, 0
        while start < len(order):
            size = max(1, room // len(tokens[order[start]])) if self.pads else 1
            yield [tokens[row] for row in order[start : start + size]]
            start += size

    def _pooled(self, batch: list[list[int]]) -> Tensor:
        # Always on the right, since padding on the left would move the tokens' positions.
        length, filler = len(batch[0]), self.tokenizer.pad_token_id or 0
        ids = torch.tensor([one + [filler] * (length - len(one)) for one in batch])
        mask = torch.arange(length) < torch.tensor([len(one) for one in batch])[:, None]
        return self.of_tokens(ids.to(self.network.device), mask.long().to(self.network.device))

    def of_tokens(self, ids: Tensor, mask: Tensor) -> Tensor:
        """The features of texts (n, length) that are padded on the right, where `mask` is 0."""
        hidden = self.network(input_ids=ids, attention_mask=mask).last_hidden_state.float()
        pooled = [POOLINGS[mode](hidden, mask[..., None]) for mode in self.usage.pooling]
        return self.steps(torch.cat(pooled, 1)).float()


def load_text_backbone(name: str, with_steps: bool = True) -> TextBackbone:
    """The encoder in evaluation mode on the CPU, downloaded on first use.

    A checkpoint says whether it was trained `with_steps`, those that follow the pooling.
    """
    import transformers

    model = parse_name(name)[1]
    advice = "Check the name, that it is a text encoder, and that its weights can be downloaded."
    with loading(name, advice), quiet_transformers(), torch.no_grad():
        network = load_transformer(model, unused=("decoder.",))
        if network.main_input_name != "input_ids" or hasattr(network, "vision_model"):
            raise InputError(
                f"model.backbone {name} is no text encoder. Use one such as {EXAMPLE}."
            )
        if hasattr(network, "decoder"):
            network = network.get_encoder()
        tokenizer = transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=False)
        # Without its files, transformers makes one that knows no word.
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise InputError(f"model.backbone {name} has no tokenizer. Save that beside the model.")
        usage = stated_usage(model)
        steps = stated_steps(model, usage) if with_steps else nn.Sequential()
        backbone = TextBackbone(network, tokenizer, usage, steps).eval()
        backbone.architecture = architecture_of(name)
        alone, padded = backbone(PROBES[:1])[0], backbone(PROBES)[0]
        backbone.pads = bool((alone - padded).norm() <= 1e-4 * alone.norm())
    return backbone


def _max_tokens(network: Any, tokenizer: Any, usage: Usage) -> int:
    positions = getattr(network.config, "max_position_embeddings", None)
    table = getattr(getattr(network, "embeddings", None), "position_embeddings", None)
    if positions and (padding := getattr(table, "padding_idx", None)) is not None:
        positions -= padding + 1  # RoBERTa and its kind count positions from after that.
    limits = usage.max_tokens or tokenizer.model_max_length, positions
    # For no limit, transformers has -1 and 10³⁰.
    return min((int(one) for one in limits if one and 0 < one < 10**7), default=UNSTATED_MAX_TOKENS)
