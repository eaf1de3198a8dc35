"""Troika, with LoRA on the attention of the image tower's last blocks."""

from dataclasses import dataclass

from czsl_bench.api import Backbone, Batch, MethodSpec, Task, hookimpl, require_at_least
from czsl_bench.methods.parts.lora import add_lora
from czsl_bench.methods.troika.method import Troika


@dataclass
class TroikaLoRAConfig(Troika.Config):
    rank: int = 4
    lora_blocks: int = 4  # the last ones; 0 leaves Troika as it is
    lora_lr: float = 1e-3
    penalty: float = 0.01  # on the size of LoRA's weights

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, "method", self, "rank")
        require_at_least(0, "method", self, "lora_blocks", "lora_lr", "penalty")


class TroikaLoRA(Troika):
    Config = TroikaLoRAConfig

    def __init__(self, config: TroikaLoRAConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        tower = backbone.image
        first = max(len(tower.blocks) - config.lora_blocks, 0)
        self.lora = add_lora(tower.blocks[first:], tower.width, config.rank, ("q", "v"))

    def param_groups(self) -> list[dict]:
        own = {"params": list(self.lora.parameters()), "lr": self.config.lora_lr}
        return [*super().param_groups(), own]

    def loss(self, batch: Batch) -> dict:
        size = sum(weight.square().mean() for weight in self.lora.parameters())
        return {"troika": super().loss(batch), "penalty": self.config.penalty * size}


@hookimpl
def czsl_methods() -> list[MethodSpec]:
    recipe = {"defaults": {"train": {"optimizer": "adamw", "warmup": 0.1, "clip_norm": 5.0}}}
    summary = "Troika with LoRA in the image tower"
    return [MethodSpec("troika_lora", TroikaLoRA, summary, recipe, extends="troika")]
