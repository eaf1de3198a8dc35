"""Troika, with LoRA on the attention of the image tower's last blocks."""

from dataclasses import dataclass

from torch.nn import functional as F

from czsl_bench.api import Backbone, Batch, MethodSpec, Outputs, Task, hookimpl, require_at_least
from czsl_bench.methods.parts.lora import add_lora
from czsl_bench.methods.troika.method import Troika


@dataclass
class TroikaLoRAConfig(Troika.Config):
    rank: int = 4
    lora_blocks: int = 4  # the last ones; 0 leaves Troika as it is
    lora_lr: float = 1e-3
    penalty: float = 0.1  # on the overlap of an image's attribute and object features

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

    def loss_from(self, outputs: Outputs, batch: Batch) -> dict:
        overlap = F.cosine_similarity(outputs.encoded.v_attr, outputs.encoded.v_obj).square().mean()
        troika = super().loss_from(outputs, batch)
        return {"troika": troika, "penalty": self.config.penalty * overlap}


@hookimpl
def czsl_methods() -> list[MethodSpec]:
    recipe = {"defaults": {"train": {"optimizer": "adamw", "warmup": 0.1, "clip_norm": 5.0}}}
    summary = "Troika with LoRA in the image tower"
    return [MethodSpec("troika_lora", TroikaLoRA, summary, recipe, extends="troika")]
