"""HPL (Wang et al., 2023): pair, attribute and object prompts, whose logits are mixed."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import Backbone, Batch, Method, Outputs, Task, cosine, require, require_dropout
from czsl_bench.methods.parts import prompts
from czsl_bench.methods.parts.adapted_prompts import primitive_losses
from czsl_bench.methods.parts.prompts import Textual

# A tie on validation goes to the earlier value, so the release's default of 0.5 comes first.
ALPHAS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8, 0.1, 0.9, 0.0, 1.0)


@dataclass
class HPLConfig:
    alpha: float | None = None  # the primitives' share of the score; None: chosen on validation
    dropout: float = 0.3  # on each trained table
    train_fillers: bool = True  # off: "the" and "thing" stay fixed, and skip dropout
    train_prefix: bool = False

    def __post_init__(self) -> None:
        require_dropout(self, "dropout")
        allowed = self.alpha is None or 0 <= self.alpha <= 1
        require(allowed, "method.alpha", self.alpha, "0 to 1, or null to choose it on validation")


class HPL(Method):
    Config = HPLConfig
    named_rows = {"pair_words": "primitives", "primitive_words": "primitives"}
    needs_text_tower = True

    def __init__(self, config: HPLConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        text = backbone.text
        self.context = nn.Parameter(prompts.word_embeddings(text), config.train_prefix)
        self.pair_words = nn.Parameter(prompts.primitive_embeddings(text, task))  # E
        self.primitive_words = nn.Parameter(prompts.primitive_embeddings(text, task))  # F
        fillers = prompts.name_embeddings(text, ["the", "thing"])  # F's last two rows
        self.fillers = nn.Parameter(fillers, config.train_fillers)
        self.dropout = nn.Dropout(config.dropout)
        self.alpha = ALPHAS[0] if config.alpha is None else config.alpha
        if config.alpha is None:
            self.inference_grid = {"alpha": ALPHAS}

    def prepare(self, pairs: Tensor) -> Textual:
        fillers = self.dropout(self.fillers) if self.config.train_fillers else self.fillers
        pair_words = self.dropout(self.pair_words)
        primitive_words = self.dropout(self.primitive_words)
        table = torch.cat([pair_words, primitive_words, fillers])
        sizes, count = [self.task.num_attrs, self.task.num_objs], len(self.pair_words)
        attrs, objs = torch.arange(count, 2 * count).split(sizes)
        the, thing = 2 * count, 2 * count + 1
        slots = [
            prompts.primitive_rows(self.on_cpu(pairs), self.task),
            torch.stack([attrs, torch.full_like(attrs, thing)], dim=1),
            torch.stack([torch.full_like(objs, the), objs], dim=1),
        ]
        features = self.backbone.text(*prompts.soft_prompts(self.context, table, torch.cat(slots)))
        return Textual(pairs, *features.split([len(pairs), *sizes]))

    def logits(self, v: Tensor, *classifiers: Tensor) -> list[Tensor]:
        return [self.backbone.logit_scale * cosine(v, t) for t in classifiers]

    def score(self, encoded: Tensor, prepared: Textual, columns: Tensor) -> Tensor:
        pairs, t_pair, t_attr, t_obj = prepared
        z_pair, z_attr, z_obj = self.logits(encoded, t_pair[columns], t_attr, t_obj)
        attr_idx, obj_idx = pairs[columns].unbind(dim=1)
        return (1 - self.alpha) * z_pair + self.alpha * (z_attr[:, attr_idx] + z_obj[:, obj_idx])

    def training_outputs(self, batch: Batch) -> Outputs:
        v, text = self.encode(batch.images), self.prepare_seen()
        z_pair, z_attr, z_obj = self.logits(v, text.t_pair, text.t_attr, text.t_obj)
        return Outputs(v, text, {"pair": z_pair, "attr": z_attr, "obj": z_obj})

    def loss_from(self, outputs: Outputs, batch: Batch) -> Tensor:
        z = outputs.logits
        pair = F.cross_entropy(z["pair"], batch.seen_idx)
        return (pair + primitive_losses(z["attr"], z["obj"], batch)) / 3
