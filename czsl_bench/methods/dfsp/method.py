"""DFSP's prompts, score and loss.

V [B, M, w] and T [P, L, d] are the towers' last token states, v and t their features, and
D [L, N, d] is T decomposed into the N primitives. A fused feature is the paper's v′ or t′.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import Backbone, Batch, Method, Outputs, Release, Rows, Task, cosine, to_device
from czsl_bench.methods.dfsp.config import DFSPConfig
from czsl_bench.methods.dfsp.layers import BLOCK_BYTES, Memory
from czsl_bench.methods.dfsp.release import require_text_into_image, trained_tensors
from czsl_bench.methods.parts import prompts
from czsl_bench.methods.parts.adapted_prompts import primitive_losses
from czsl_bench.methods.parts.fusion import Cross, Self
from czsl_bench.methods.parts.recompute import has_active_dropout, in_chunks

Tensors = dict[str, Tensor]  # keyed by the symbols above; each variant stores those it uses

_PAIR_BYTES = 4 * 12  # bytes for each channel, when one pair is recomposed for one image


class DFSP(Method):
    Config = DFSPConfig
    needs_text_tower = True

    def __init__(self, config: DFSPConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        image, text, dropout = backbone.image, backbone.text, config.fusion_dropout
        self.frozen_depth = len(image.blocks)
        self.context = nn.Parameter(prompts.word_embeddings(text))  # C
        self.vocabulary = nn.Parameter(prompts.primitive_embeddings(text, task))  # E
        self.dropout = nn.Dropout(config.dropout)

        # Fusion uses the prompt up to its end token, and one position of padding. On a causal tower
        # that is the next position. On a non-causal tower it is the last, which the tower pools.
        end = len(text.tokenizer.start) + len(self.context) + 2
        padding = end + 1 if text.causal else text.context_length - 1
        self.positions = torch.tensor([*range(end + 1), padding])
        self.pooled_at = end if text.causal else end + 1

        self.into_image, self.into_text = config.fusion != "i2t", config.fusion != "t2i"
        visual = image.num_tokens, image.width
        textual = len(self.positions) * len(self.vocabulary), text.width
        self.image_self, self.text_self = Self(image.width, dropout), Self(text.width, dropout)
        if self.into_image:
            self.text_memory = Memory(textual, visual, dropout)  # K
            self.image_cross = Cross(image.width)
        if self.into_text:
            self.image_memory = Memory(visual, textual, dropout)  # J
            self.text_cross = Cross(text.width)
            self.recompose = nn.Linear(text.width, text.width)
        self.named_rows = {
            "vocabulary": "primitives",
            "text_memory.tokens.weight": Rows(self._token_names, axis=1, starts_from_words=False),
            "image_memory.tokens.weight": Rows(self._token_names, starts_from_words=False),
        }

    def _token_names(self, task: Task) -> list[tuple[str, ...]]:
        """Name the tokens of the decomposed prompts: each primitive, at each position."""
        names = [*product(["attribute"], task.attrs), *product(["object"], task.objs)]
        return [(*name, f"(position {i})") for i in range(len(self.positions)) for name in names]

    def prepare(self, pairs: Tensor) -> Tensors:
        """Encode the pairs' prompts and decompose all of them, even if only some are scored."""
        text, rows = self.backbone.text, prompts.primitive_rows(pairs, self.task)
        slots = prompts.primitive_rows(self.on_cpu(pairs), self.task)
        bodies, table = prompts.soft_prompts(self.context, self.dropout(self.vocabulary), slots)
        memory, prompt_bytes = self._chunk_bytes, BLOCK_BYTES * self._prompt_values
        # Training needs all of T for backward. The tower then gets every prompt in one call, so
        # that its memory budget covers them all.
        size = len(pairs) if torch.is_grad_enabled() else max(memory // prompt_bytes, 1)
        sums = table.new_zeros(len(self.vocabulary), len(self.positions), text.width)
        t, t_fused = [], []
        for chunk, chunk_rows in zip(bodies.split(size), rows.split(size), strict=True):
            states = text.states(chunk, table, keep=self.positions)  # T
            for primitive_idx in chunk_rows.unbind(dim=1):
                sums = sums.index_add(0, primitive_idx, states)
            t.append(text.pool(states[:, self.pooled_at]).float())
            if not self.into_text:
                t_fused.append(self._in_chunks(self._refine_prompts, states, prompt_bytes))
        counts = to_device(slots.flatten().bincount(minlength=len(sums)).clamp(min=1), sums.device)
        decomposed = (sums / counts[:, None, None]).transpose(0, 1)  # zeros for an absent primitive

        prepared = {"rows": rows, "t": torch.cat(t), "D": decomposed}
        if self.into_image:
            prepared["K"] = self.text_memory(decomposed.flatten(0, 1)[None])
        if not self.into_text:
            prepared["t_fused"] = torch.cat(t_fused)
        return prepared

    def encode(self, images: Tensor) -> Tensors:
        tokens, image_bytes = images.float(), BLOCK_BYTES * images[0].numel()
        v = self._in_chunks(self.backbone.image.pool, tokens, image_bytes)
        encoded = {"V": tokens, "v": v.float()}
        if not self.into_image:
            encoded["v_fused"] = self.fuse_images(tokens)
        return encoded

    def primitive_features(self, encoded: Tensors) -> tuple[Tensor, Tensor]:
        return encoded["v"], encoded["v"]  # only the text is decomposed

    def fuse_images(self, tokens: Tensor, text_memory: Tensor | None = None) -> Tensor:
        """Return v′ [B, E] from V and, where text goes into the image, K [1, M, w]."""

        def fuse(x: Tensor) -> Tensor:
            x = x if text_memory is None else self.image_cross(x, text_memory)
            return self.backbone.image.pool(self.image_self(x)).float()

        image_bytes = 3 * BLOCK_BYTES * tokens[0].numel()  # two blocks and the pooling head
        return self._in_chunks(fuse, tokens, image_bytes)

    def fuse_primitives(self, tokens: Tensor, decomposed: Tensor) -> Tensor:
        """Return U at the pooled position, [B, N, d]: each primitive fused with each image."""
        length, count, _ = decomposed.shape
        image_memory = self.image_memory(tokens).unflatten(1, (length, count))  # J [B, L, N, d]

        def fuse(primitive_idx: Tensor) -> Tensor:
            y = image_memory[:, :, primitive_idx].transpose(1, 2).flatten(0, 1)  # [B·n, L, d]
            x = decomposed[:, primitive_idx].transpose(0, 1).repeat(len(tokens), 1, 1)
            fused = self.text_self(self.text_cross(x, y), self.pooled_at)
            return fused.unflatten(0, (len(tokens), -1))

        primitives = torch.arange(count, device=tokens.device)
        each = 2 * BLOCK_BYTES * len(tokens) * self._prompt_values
        return self._in_chunks(fuse, primitives, each, dim=1)

    def fuse_pairs(self, primitives: Tensor, rows: Tensor) -> Tensor:
        """Return t′ [B, C, E] from U and the pairs' rows [C, 2] in it."""
        product = primitives[:, rows[:, 0]] * primitives[:, rows[:, 1]]
        return self.backbone.text.pool(self.recompose(product).float())

    def score(self, encoded: Tensors, prepared: Tensors, columns: Tensor) -> Tensor:
        with self.backbone.compute.autocast():
            if self.into_image:
                v = self._mix(encoded["v"], self.fuse_images(encoded["V"], prepared["K"]))
            else:
                v = self._mix(encoded["v"], encoded["v_fused"])
            if self.into_text:
                cosines = self._cosines_per_image(v, encoded["V"], prepared, columns)
            else:
                cosines = cosine(v, self._mix(prepared["t"][columns], prepared["t_fused"][columns]))
        return self.backbone.logit_scale * cosines

    def training_outputs(self, batch: Batch) -> Outputs:
        encoded, prepared = self.encode(batch.images), self.prepare_seen()
        columns = torch.arange(len(self.seen_pairs), device=self.device)
        z_fused = self.score(encoded, prepared, columns)
        z = self.backbone.logit_scale * cosine(encoded["v"], prepared["t"])
        z_attr = mean_logits(z, self.seen_pairs[:, 0], self.task.num_attrs)
        z_obj = mean_logits(z, self.seen_pairs[:, 1], self.task.num_objs)
        logits = {"pair": z_fused, "unfused": z, "attr": z_attr, "obj": z_obj}
        return Outputs(encoded, prepared, logits)

    def loss_from(self, outputs: Outputs, batch: Batch) -> Tensor:
        z = outputs.logits
        return (
            F.cross_entropy(z["pair"], batch.seen_idx)
            + self.config.primitive_weight * primitive_losses(z["attr"], z["obj"], batch)
            + self.config.prompt_weight * F.cross_entropy(z["unfused"], batch.seen_idx)
        )

    def param_groups(self) -> list[dict[str, Any]]:
        layers = [layer for layer in self.children() if layer is not self.backbone]
        fusion = [param for layer in layers for param in layer.parameters()]
        rate = {} if self.config.fusion_lr is None else {"lr": self.config.fusion_lr}
        return [{"params": [self.context, self.vocabulary]}, {"params": fusion, **rate}]

    def held_bytes(self, pairs: Tensor, training: bool) -> int:
        # This counts D, its sums and one image's J. Training adds T and its gradients.
        sequences = 6 * len(self.vocabulary) + (3 * len(pairs) if training else 0)
        features = super().held_bytes(pairs, training) * (1 if self.into_text else 2)
        return 4 * sequences * self._prompt_values + features

    @property
    def _chunk_bytes(self) -> int:
        return self.backbone.compute.budget.head(among=2)  # pair chunks nest in image chunks

    def _in_chunks(
        self, function: Callable[[Tensor], Tensor], rows: Tensor, row_bytes: int, dim: int = 0
    ) -> Tensor:
        dropout = has_active_dropout(self.image_self)  # all fusion layers have one rate
        return in_chunks(function, rows, row_bytes, self._chunk_bytes, dropout=dropout, dim=dim)

    @property
    def _prompt_values(self) -> int:
        return len(self.positions) * self.backbone.text.width

    def _mix(self, plain: Tensor, fused: Tensor) -> Tensor:
        return self.config.mix * plain + (1 - self.config.mix) * fused.float()

    def _refine_prompts(self, states: Tensor) -> Tensor:
        return self.backbone.text.pool(self.text_self(states, self.pooled_at)).float()

    def _cosines_per_image(
        self, v: Tensor, tokens: Tensor, prepared: Tensors, columns: Tensor
    ) -> Tensor:
        """Return cosines [B, C]. Each image has its own t′, so images and pairs are chunked."""
        pair_bytes = _PAIR_BYTES * self.backbone.text.width

        def of_images(image_idx: Tensor) -> Tensor:
            primitives = self.fuse_primitives(tokens[image_idx], prepared["D"])

            def of_pairs(chunk: Tensor) -> Tensor:
                t_fused = self.fuse_pairs(primitives, prepared["rows"][chunk])
                return cosine(v[image_idx], self._mix(prepared["t"][chunk], t_fused))

            return self._in_chunks(of_pairs, columns, len(image_idx) * pair_bytes, dim=1)

        each = 2 * BLOCK_BYTES * prepared["D"].numel() + len(columns) * pair_bytes
        return self._in_chunks(of_images, torch.arange(len(v), device=v.device), each)

    @classmethod
    def release_settings(cls, release: Release) -> dict[str, Any]:
        require_text_into_image(release)
        return {}

    def from_release(self, release: Release) -> dict[str, Tensor]:
        if self.into_text:
            release.refuse("it was trained with the fusion txt2img. Choose --methods dfsp_t2i.")
        return trained_tensors(release)


def mean_logits(z: Tensor, primitive_idx: Tensor, count: int) -> Tensor:
    """Average z [B, P] over each primitive's pairs: [B, count], and −∞ for one that has none."""
    absent = z.new_full((len(z), count), -torch.inf)
    return absent.scatter_reduce(1, primitive_idx.expand_as(z), z, "mean", include_self=False)
