"""Refuses a backbone or an augmentation that a method can't use, before any run starts."""

from czsl_bench.config import Config
from czsl_bench.errors import ConfigError
from czsl_bench.hooks import BackboneSpec
from czsl_bench.method import Method
from czsl_bench.registry import Registry


def require_suitable(name: str, method: type[Method], config: Config, registry: Registry) -> None:
    needs = method.needs(config.method)

    def lack(backbone: BackboneSpec) -> str | None:
        if method.needs_text_tower and backbone.text_tower is False:
            return "it has no text tower"
        if backbone.image_blocks is not None and backbone.image_blocks < needs.image_blocks:
            return (
                f"it has {backbone.image_blocks} image blocks, and the method's settings need "
                f"{needs.image_blocks}"
            )
        return None

    if reason := lack(registry.get("backbones", config.backbone.name).spec):
        usable = [
            entry.spec.name for entry in registry.entries("backbones") if not lack(entry.spec)
        ]
        raise ConfigError(
            f"{name} can't use backbone {config.backbone.name!r}: {reason}. "
            f"Choose --backbone from: {', '.join(usable)}."
        )
    if config.train.augment and config.train.augmentation == "views" and not needs.views:
        raise ConfigError(
            f"train.augmentation=views draws an image's extra views anew, and {name} has none "
            "here. Choose perspective or crop, or set train.augment=false."
        )
