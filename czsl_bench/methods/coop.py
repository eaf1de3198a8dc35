"""CoOp (Zhou et al., 2022): one learned prefix before fixed class words."""

from typing import Any

from torch import Tensor, nn

from czsl_bench.api import Backbone, Method, Task
from czsl_bench.methods.parts.prompts import (
    primitive_embeddings,
    primitive_rows,
    soft_prompts,
    word_embeddings,
)


class CoOp(Method):
    needs_text_tower = True

    def __init__(self, config: Any, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        self.context = nn.Parameter(word_embeddings(backbone.text))  # C
        self.vocabulary = primitive_embeddings(backbone.text, task)  # E0

    def prepare(self, pairs: Tensor) -> Tensor:
        slots = primitive_rows(self.on_cpu(pairs), self.task)
        return self.backbone.text(*soft_prompts(self.context, self.vocabulary, slots))
