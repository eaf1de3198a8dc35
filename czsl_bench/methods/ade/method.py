"""ADE's score and loss."""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import (
    Backbone,
    Batch,
    Method,
    Needs,
    Outputs,
    Release,
    Task,
    added_setting,
    cosine,
    require,
    require_at_least,
    require_dropout,
)
from czsl_bench.methods.ade.block import ConceptBlock
from czsl_bench.methods.ade.release import implied_settings, trained_tensors
from czsl_bench.methods.ade.transport import similarity
from czsl_bench.methods.parts.attention import heads_for
from czsl_bench.methods.parts.composer import Composer, Compositions
from czsl_bench.methods.parts.image_mlp import image_mlp
from czsl_bench.methods.parts.pair_rows import rows_among
from czsl_bench.methods.parts.partners import ATTR, OBJ, PartnerIndex
from czsl_bench.methods.parts.word_vectors import (
    FROM_BACKBONE,
    load_word_vectors,
    random_vectors,
    require_word_vectors,
)

CONCEPTS = ("pair", "attr", "obj")


@dataclass
class ADEConfig:
    word_vectors: str = FROM_BACKBONE
    heads: int | None = None  # None: 12 (ViT) or else 8 (ResNet), whichever divides the width
    scale: float = 50.0
    transport_weight: float = 1.0  # of the earth mover's regulariser R
    dropout: float = 0.5  # in the embedders
    seen_only: bool = False  # leave the world's unseen pairs out of the softmax
    word_width: int | None = added_setting(None)  # random vectors this wide replace the words'

    def __post_init__(self) -> None:
        require_word_vectors(self.word_vectors)
        require_at_least(1, "method", self, "heads", "scale", "word_width")
        require_at_least(0, "method", self, "transport_weight")
        require_dropout(self, "dropout")


class ADE(Method):
    Config = ADEConfig
    rivals: Tensor  # [P, 2]: the candidate pairs of the training softmax
    rival_of_seen: Tensor  # [S]: each seen pair's row in `rivals`

    @classmethod
    def needs(cls, config: ADEConfig) -> Needs:
        return Needs(unseen_pairs=not config.seen_only, per_world=True)

    def __init__(self, config: ADEConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        if config.word_width:
            words = random_vectors(config.word_width, task)
        else:
            words = load_word_vectors(config.word_vectors, backbone, task)
        self.side_information = words.side_information
        self.frozen_depth = len(backbone.image.blocks)
        self.sampler = partial(draw_partners, PartnerIndex(task))
        self.primitive_weight = 1.0  # β; checkpoints are chosen at this value
        self.inference_grid = {"primitive_weight": [step / 10 for step in range(11)]}

        width = backbone.image.width
        heads = config.heads or next(n for n in (12, 8, heads_for(width)) if width % n == 0)
        require(width % heads == 0, "method.heads", heads, f"a divisor of the token width, {width}")
        self.composer = Composer(words, are_random=bool(config.word_width))
        self.blocks = nn.ModuleDict({concept: ConceptBlock(width, heads) for concept in CONCEPTS})
        hidden, out_width = {"pair": 768, "attr": width, "obj": 1024}, self.composer.width
        self.embedders = nn.ModuleDict(  # π
            {name: image_mlp(width, out_width, config.dropout, hidden[name]) for name in CONCEPTS}
        )
        rivals = task.seen_pairs if config.seen_only else task.world_pairs
        assert rivals is not None
        self.register_buffer("rivals", rivals, persistent=False)
        rows = rows_among(task.seen_pairs, rivals, task)
        self.register_buffer("rival_of_seen", rows, persistent=False)

    def prepare(self, pairs: Tensor) -> Compositions:
        return self.composer(pairs)

    def encode(self, images: Tensor) -> dict[str, Tensor]:
        tokens = self.backbone.image.summary_and_patches(images)
        return {concept: self._self_attend(concept, tokens) for concept in CONCEPTS}

    def _block(self, concept: str) -> ConceptBlock:
        return cast(ConceptBlock, self.blocks[concept])

    def _self_attend(self, concept: str, tokens: Tensor) -> Tensor:
        """Return π B(x, x): the concept's embedding of images that attend to themselves."""
        block = self._block(concept)
        x = block.project(tokens)
        return self.embedders[concept](block(x, x))

    def score(self, encoded: dict[str, Tensor], prepared: Compositions, columns: Tensor) -> Tensor:
        attr_idx, obj_idx = prepared.pairs[columns].unbind(dim=1)
        by_attr = cosine(encoded["attr"], self.composer.attrs)[:, attr_idx]
        by_obj = cosine(encoded["obj"], self.composer.objs)[:, obj_idx]
        return prepared.cosine(encoded["pair"], columns) + self.primitive_weight * by_attr * by_obj

    def training_outputs(self, batch: Batch) -> Outputs:
        """Beside each concept's embedding, `encoded` has the tokens that R compares."""
        x, x_attr, x_obj = (
            self.backbone.image.summary_and_patches(each.images)
            for each in (batch, batch.partners["attr"], batch.partners["obj"])
        )
        prepared, scale = self.prepare(self.rivals), self.config.scale
        encoded: dict[str, Any] = {"pair": self._self_attend("pair", x)}
        z = scale * prepared.cosine(encoded["pair"])
        logits = {"pair": z[:, self.rival_of_seen], "world": z}
        for concept, embeddings, sharing, other in (
            ("attr", self.composer.attrs, x_attr, x_obj),
            ("obj", self.composer.objs, x_obj, x_attr),
        ):
            block, embedder = self._block(concept), self.embedders[concept]
            own, positive = block.project(x), block.project(sharing)
            encoded[concept] = embedder(block(own, positive))
            encoded[f"{concept}_tokens"] = own, positive, other
            logits[concept] = scale * cosine(encoded[concept], embeddings)
            logits[f"partner_{concept}"] = scale * cosine(
                embedder(block(positive, own)), embeddings
            )
        return Outputs(encoded, prepared, logits)

    def loss_from(self, outputs: Outputs, batch: Batch) -> Tensor:
        return (
            F.cross_entropy(outputs.logits["world"], self.rival_of_seen[batch.seen_idx])
            + self._primitive_loss("attr", outputs, batch.attr_idx)
            + self._primitive_loss("obj", outputs, batch.obj_idx)
        )

    def _primitive_loss(self, concept: str, outputs: Outputs, labels: Tensor) -> Tensor:
        """Return a block's two cross-entropies and its half of R."""
        image_loss = F.cross_entropy(outputs.logits[concept], labels)
        partner_loss = F.cross_entropy(outputs.logits[f"partner_{concept}"], labels)
        if not self.config.transport_weight:
            return image_loss + partner_loss
        block, (x, positive, other) = self._block(concept), outputs.encoded[f"{concept}_tokens"]
        contrast = similarity(block, x, block.project(other)) - similarity(block, x, positive)
        return image_loss + partner_loss + self.config.transport_weight * contrast.mean()

    def primitive_features(self, encoded: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        return encoded["attr"], encoded["obj"]

    def held_bytes(self, pairs: Tensor, training: bool) -> int:
        return self.composer.held_bytes()

    @classmethod
    def release_settings(cls, release: Release) -> dict[str, Any]:
        return implied_settings(release)

    def from_release(self, release: Release) -> dict[str, Tensor]:
        return trained_tensors(release)


def draw_partners(
    index: PartnerIndex, images: np.ndarray, batch_number: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Draw two partners for each image: one shares only its attribute, and one only its object."""

    def draw(image: int, shared: int) -> int:
        pair = index.pair_of[image]
        if len(others := index.neighbours(pair, shared)):
            return index.image_among(others, rng)
        return index.image_of(pair, rng, other_than=image)

    return {
        role: np.array([draw(image, shared) for image in images])
        for role, shared in (("attr", ATTR), ("obj", OBJ))
    }
