"""Zero-shot CLIP (Radford et al., 2021): each pair is a sentence, and nothing trains."""

from typing import Any

from torch import Tensor

from czsl_bench.api import Backbone, Method, Task
from czsl_bench.methods.parts.prompts import PREFIX, WrittenPrompts


class ZeroShot(Method):
    needs_text_tower = True
    zero_shot_prompt = PREFIX + " {attr} {obj}"

    def __init__(self, config: Any, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        self.prompts = WrittenPrompts(backbone.text, task)

    def prepare(self, pairs: Tensor) -> Tensor:
        return self.backbone.text(self.prompts.pairs(pairs))
