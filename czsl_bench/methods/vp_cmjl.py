"""VP-CMJL (Zhang et al., 2025): visual proxies learn to agree with the prompts, and both vote."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import Backbone, Batch, Loss, Outputs, Task, require_at_least
from czsl_bench.methods.parts.adapted_prompts import (
    AdaptedConfig,
    Logits,
    ThreePrompts,
    inference_values,
    primitive_losses,
)
from czsl_bench.methods.parts.attention import heads_for
from czsl_bench.methods.parts.disentangler import disentangler
from czsl_bench.methods.parts.fusion import Cross
from czsl_bench.methods.parts.prompts import Textual, primitive_rows

_WEIGHTS = (0.3, 0.7, 1.0)  # the values of α and β in the release's recipes
_CHUNK_PAIRS = 8192  # composed at once


@dataclass
class VPCMJLConfig(AdaptedConfig):
    proxy_weight: float = 1.0  # α
    text_weight: float = 1.0  # β
    search_weights: bool = True  # try other values of α and β on validation
    disentangler_dropout: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, "method", self, "proxy_weight", "text_weight")


class Visual(NamedTuple):
    v: Tensor
    v_attr: Tensor
    v_obj: Tensor


class Classifiers(NamedTuple):
    text: Textual  # not normalised
    pair_proxies: Tensor  # [P, E]


class BothLogits(NamedTuple):
    pair: Tensor  # T_c
    attr: Tensor
    obj: Tensor
    proxy_pair: Tensor  # V_c
    proxy_attr: Tensor
    proxy_obj: Tensor


class VPCMJL(ThreePrompts):
    Config = VPCMJLConfig
    named_rows = {"proxies": "primitives"}

    def __init__(self, config: VPCMJLConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        width = backbone.image.feature_width
        self.to_attr = disentangler(width, config.disentangler_dropout)
        self.to_obj = disentangler(width, config.disentangler_dropout)
        self.attr_block = Cross(width, heads=heads_for(width, 16))
        self.obj_block = Cross(width, heads=heads_for(width, 16))
        self.proxies = nn.Parameter(backbone.name_vectors(task.attrs + task.objs))
        self.composer = nn.Linear(2 * width, width)
        self.proxy_weight, self.text_weight = config.proxy_weight, config.text_weight
        if config.search_weights:
            self.inference_grid = {
                "proxy_weight": inference_values(config.proxy_weight, _WEIGHTS),
                "text_weight": inference_values(config.text_weight, _WEIGHTS),
            }

    def prepare(self, pairs: Tensor) -> Classifiers:
        chunks = primitive_rows(pairs, self.task).split(_CHUNK_PAIRS)
        composed = [self.composer(self.proxies[rows].flatten(1)) for rows in chunks]
        return Classifiers(self.by_kind(pairs, self.prompt_features(pairs)), torch.cat(composed))

    def encode(self, images: Tensor) -> Visual:
        v = self.adapters.feature(self.backbone, images)
        return Visual(v, self.to_attr(v), self.to_obj(v))

    def text_logits(self, encoded: Visual, prepared: Classifiers, columns: Tensor) -> Logits:
        """Return T_c [B, C], T_a [B, A] and T_o [B, O]."""
        v, text = encoded.v, prepared.text

        def attended(block: Cross, t: Tensor) -> Tensor:
            # The images are the queries of one sequence. Queries never attend to one another.
            g, weights = block(v[None], t[None])[0], block.weights(v[None], t[None])[0]
            return self.scaled_cosine(g, t) + self.backbone.logit_scale * weights

        return Logits(
            self.scaled_cosine(v, text.t_pair[columns]),
            attended(self.attr_block, text.t_attr),
            attended(self.obj_block, text.t_obj),
        )

    def proxy_logits(self, encoded: Visual, prepared: Classifiers, columns: Tensor) -> Logits:
        """Return V_c [B, C], V_a [B, A] and V_o [B, O]."""
        attr_proxies, obj_proxies = self.proxies.tensor_split([self.task.num_attrs])
        return Logits(
            self.scaled_cosine(encoded.v, prepared.pair_proxies[columns]),
            self.scaled_cosine(encoded.v_attr, attr_proxies),
            self.scaled_cosine(encoded.v_obj, obj_proxies),
        )

    def logits(self, encoded: Visual, prepared: Classifiers, columns: Tensor) -> BothLogits:
        inputs = encoded, prepared, columns
        return BothLogits(*self.text_logits(*inputs), *self.proxy_logits(*inputs))

    def score(self, encoded: Visual, prepared: Classifiers, columns: Tensor) -> Tensor:
        by_proxy = self.once_for_grid(self.proxy_logits, encoded, prepared, columns)
        by_text = self.once_for_grid(self.text_logits, encoded, prepared, columns)
        z_pair, z_attr, z_obj = (
            self.proxy_weight * proxy + self.text_weight * text
            for proxy, text in zip(by_proxy, by_text, strict=True)
        )
        attr_idx, obj_idx = prepared.text.pairs[columns].unbind(dim=1)
        return z_pair + z_attr.softmax(dim=1)[:, attr_idx] + z_obj.softmax(dim=1)[:, obj_idx]

    def loss_from(self, outputs: Outputs, batch: Batch) -> Loss:
        text = Logits._make(outputs.logits[name] for name in Logits._fields)
        proxy = Logits._make(outputs.logits[f"proxy_{name}"] for name in Logits._fields)
        return {
            "text": _cross_entropies(text, batch),
            "proxy": _cross_entropies(proxy, batch),
            # The target is not detached, so the divergence moves the prompts too.
            "divergence": F.kl_div(
                proxy.pair.log_softmax(dim=1),
                text.pair.log_softmax(dim=1),
                reduction="batchmean",
                log_target=True,
            ),
        }

    def primitive_features(self, encoded: Visual) -> tuple[Tensor, Tensor]:
        return encoded.v_attr, encoded.v_obj

    def held_bytes(self, pairs: Tensor, training: bool) -> int:
        return super().held_bytes(pairs, training) + 4 * len(pairs) * self.proxies.shape[1]


def _cross_entropies(logits: Logits, batch: Batch) -> Tensor:
    primitives = primitive_losses(logits.attr, logits.obj, batch)
    return F.cross_entropy(logits.pair, batch.seen_idx) + primitives
