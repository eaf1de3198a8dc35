"""Zero-shot CLIP (Radford et al., 2021): each pair is a sentence, and nothing trains."""

from typing import Any

from torch import Tensor

from czsl_bench.api import Backbone, Method, Task
from czsl_bench.methods.parts.prompts import WrittenPrompts


class ZeroShot(Method):
    def __init__(self, config: Any, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        self.prompts = WrittenPrompts(backbone.text, task)

    def prepare(self, pairs: Tensor) -> Tensor:
        return self.backbone.text(self.prompts.pairs(pairs))
