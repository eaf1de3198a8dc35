"""What Troika and its successors share: soft prompts over one table, and image adapters."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import (
    Backbone,
    Batch,
    Depth,
    Method,
    Needs,
    Outputs,
    Task,
    added_setting,
    cosine,
    join,
    require_at_least,
    require_dropout,
    stack,
)
from czsl_bench.methods.parts.disentangler import require_two_images
from czsl_bench.methods.parts.parallel_adapters import ParallelAdapters
from czsl_bench.methods.parts.prompts import (
    Textual,
    primitive_embeddings,
    primitive_rows,
    word_embeddings,
)


@dataclass
class AdaptedConfig:
    adapter_width: int = 64
    adapter_dropout: float = 0.1
    adapted_blocks: int | None = added_setting(None)  # the last ones; None: all
    primitive_dropout: float = 0.3
    prompt_lr: float | None = None  # None: train.lr
    adapter_lr: float | None = None

    def __post_init__(self) -> None:
        require_at_least(1, "method", self, "adapter_width")
        require_at_least(0, "method", self, "adapted_blocks", "prompt_lr", "adapter_lr")
        require_dropout(self, *(name for name in vars(self) if name.endswith("_dropout")))


class AdaptedPrompts(Method):
    """Trains a table of primitives, some soft contexts, and adapters in the image tower."""

    needs_text_tower = True
    named_rows = {"vocabulary": "primitives"}
    num_contexts: ClassVar[int] = 1
    frozen_depth: Depth = 0

    @classmethod
    def needs(cls, config: Any) -> Needs:
        return Needs(image_blocks=config.adapted_blocks or 0)

    def __init__(self, config: Any, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        self.vocabulary = nn.Parameter(primitive_embeddings(backbone.text, task))
        self.contexts = nn.Parameter(word_embeddings(backbone.text).repeat(self.num_contexts, 1, 1))
        self.dropout = nn.Dropout(config.primitive_dropout)
        self.adapters = ParallelAdapters(
            backbone.image, config.adapter_width, config.adapter_dropout, config.adapted_blocks
        )
        if config.adapted_blocks is not None:
            self.frozen_depth = self.adapters.first

    def head_parameters(self) -> Iterable[nn.Parameter]:
        """Return what trains at `train.lr`: all but the prompts and the adapters."""
        others = ("vocabulary", "contexts", "adapters", "backbone")
        return (p for name, p in self.named_parameters() if name.partition(".")[0] not in others)

    def param_groups(self) -> list[dict[str, Any]]:
        groups = (
            ([self.vocabulary, self.contexts], self.config.prompt_lr),
            (list(self.adapters.parameters()), self.config.adapter_lr),
            (list(self.head_parameters()), None),
        )
        return [{"params": params} | ({} if lr is None else {"lr": lr}) for params, lr in groups]

    @property
    def seen_columns(self) -> Tensor:
        return torch.arange(len(self.seen_pairs), device=self.device)

    def scaled_cosine(self, rows: Tensor, columns: Tensor) -> Tensor:
        return self.backbone.logit_scale * cosine(rows, columns)


class Logits(NamedTuple):
    pair: Tensor  # [B, C]
    attr: Tensor  # [B, A]
    obj: Tensor  # [B, O]


class ThreePrompts(AdaptedPrompts):
    """Has a context for the pairs, one for the attributes and one for the objects."""

    num_contexts = 3

    def prompt_slots(self, pairs: Tensor) -> list[Tensor]:
        """Return the rows of the table that follow each context: [P, 2], [A, 1] and [O, 1]."""
        primitives = torch.arange(len(self.vocabulary))[:, None]
        attrs, objs = primitives.tensor_split([self.task.num_attrs])
        return [primitive_rows(self.on_cpu(pairs), self.task), attrs, objs]

    def prompt_features(self, pairs: Tensor) -> Tensor:
        """Return the features [P + A + O, E] of all three kinds of prompt, not normalised."""
        table = torch.cat([self.dropout(self.vocabulary), self.contexts.flatten(0, 1)])
        contexts = torch.arange(len(self.vocabulary), len(table)).view(3, 1, -1)
        prompts = zip(contexts, self.prompt_slots(pairs), strict=True)
        return self.backbone.text(stack(*(join(*parts) for parts in prompts)), table)

    def by_kind(self, pairs: Tensor, features: Tensor) -> Textual:
        return Textual(
            pairs, *features.split([len(pairs), self.task.num_attrs, self.task.num_objs])
        )

    def prepare(self, pairs: Tensor) -> Any:
        """Return the three kinds of text feature, normalised."""
        return self.by_kind(pairs, F.normalize(self.prompt_features(pairs), dim=-1))

    def logits(self, encoded: Any, prepared: Any, columns: Tensor) -> Any:
        """Return a named tuple of the branches' logits, among them `pair`, `attr` and `obj`."""
        raise NotImplementedError

    def training_outputs(self, batch: Batch) -> Outputs:
        require_two_images(self, batch)
        encoded, prepared = self.encode(batch.images), self.prepare_seen()
        logits = self.logits(encoded, prepared, self.seen_columns)
        return Outputs(encoded, prepared, logits._asdict())


def primitive_product(z_attr: Tensor, z_obj: Tensor, pairs: Tensor) -> Tensor:
    """Return p(a)·p(o) [B, C] of `pairs` [C, 2], from logits over all attributes and objects."""
    attr_idx, obj_idx = pairs.unbind(dim=1)
    return z_attr.softmax(dim=1)[:, attr_idx] * z_obj.softmax(dim=1)[:, obj_idx]


def primitive_losses(z_attr: Tensor, z_obj: Tensor, batch: Batch) -> Tensor:
    """Return CE(z_a) + CE(z_o)."""
    return F.cross_entropy(z_attr, batch.attr_idx) + F.cross_entropy(z_obj, batch.obj_idx)


def inference_values(own: float, others: Iterable[float]) -> list[float]:
    """Return an inference grid's values. The recipe's own comes first, so that it wins a tie."""
    return list(dict.fromkeys([own, *others]))
