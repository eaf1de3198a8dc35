"""Builds methods on the toy dataset, for tests that look inside them."""

from czsl_bench.checks.toy_model import ToyModel
from czsl_bench.data.layout import read_dataset
from czsl_bench.recipes import resolve_recipe
from czsl_bench.registry import Registry
from czsl_bench.training.build import method_class


class Built(ToyModel):
    """A method with its general recipe and `settings` as its `method.*` keys, in float32."""

    def __init__(self, name, backbone, folder, *, world=None, feasibility=None, **settings):
        registry = Registry()
        entry = registry.get("methods", name)
        overrides = {"backbone.name": backbone} | {f"method.{k}": v for k, v in settings.items()}
        config = resolve_recipe(registry, entry, method_class(entry).Config, None, overrides).config
        super().__init__(entry, config, read_dataset(folder), registry, world, feasibility)

    def perturb(self, scale=0.05):
        return super().perturb(scale)
