"""CoOp (Zhou et al., 2022): one learned prefix before fixed class words."""

from typing import Any

from torch import Tensor, nn

from czsl_bench.api import Backbone, Method, Release, Task
from czsl_bench.methods.parts.prompts import (
    primitive_embeddings,
    primitive_rows,
    soft_prompts,
    word_embeddings,
)
from czsl_bench.methods.parts.soft_embeddings import require_rows, soft_embeddings


class CoOp(Method):
    needs_text_tower = True

    def __init__(self, config: Any, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        self.context = nn.Parameter(word_embeddings(backbone.text))  # C
        self.vocabulary = primitive_embeddings(backbone.text, task)  # E0

    def prepare(self, pairs: Tensor) -> Tensor:
        slots = primitive_rows(self.on_cpu(pairs), self.task)
        return self.backbone.text(*soft_prompts(self.context, self.vocabulary, slots))

    @classmethod
    def release_settings(cls, release: Release) -> dict[str, Any]:
        require_rows(release, 3, 'one for each word of "a photo of"')
        return {}

    def from_release(self, release: Release) -> dict[str, Tensor]:
        return {"context": soft_embeddings(release, self.backbone)}
