"""CSP (Nayak, Yu and Bach, 2023): attributes and objects become learned vocabulary."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from czsl_bench.api import Backbone, Method, Release, Task, require_dropout
from czsl_bench.methods.parts.prompts import (
    primitive_embeddings,
    primitive_rows,
    soft_prompts,
    word_embeddings,
)
from czsl_bench.methods.parts.soft_embeddings import require_rows, soft_embeddings


@dataclass
class CSPConfig:
    dropout: float = 0.3  # on the embeddings of attributes and objects alike

    def __post_init__(self) -> None:
        require_dropout(self, "dropout")


class CSP(Method):
    Config = CSPConfig
    named_rows = {"vocabulary": "primitives"}
    needs_text_tower = True

    def __init__(self, config: CSPConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        self.context = word_embeddings(backbone.text)  # C0
        self.vocabulary = nn.Parameter(primitive_embeddings(backbone.text, task))  # E
        self.dropout = nn.Dropout(config.dropout)

    def prepare(self, pairs: Tensor) -> Tensor:
        slots = primitive_rows(self.on_cpu(pairs), self.task)
        return self.backbone.text(*soft_prompts(self.context, self.dropout(self.vocabulary), slots))

    @classmethod
    def release_settings(cls, release: Release) -> dict[str, Any]:
        attrs, objs = len(release.attrs), len(release.objs)
        require_rows(
            release, attrs + objs, f"one for each of {attrs} attributes and {objs} objects"
        )
        return {}

    def from_release(self, release: Release) -> dict[str, Tensor]:
        return {"vocabulary": soft_embeddings(release, self.backbone)}
