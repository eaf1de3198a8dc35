"""Builds methods on the toy dataset, for tests that look inside them."""

import torch

from czsl_bench.backbones.loading import load_backbone
from czsl_bench.checks.toy_model import ToyModel
from czsl_bench.data.layout import read_dataset
from czsl_bench.recipes import resolve_recipe
from czsl_bench.registry import Registry
from czsl_bench.training import method_calls
from czsl_bench.training.build import method_class
from czsl_bench.training.fitting import fit_to_images


class Built(ToyModel):
    """A method with its general recipe and `settings` as its `method.*` keys, in float32."""

    def __init__(self, name, backbone, folder, *, world=None, feasibility=None, **settings):
        registry = Registry()
        entry = registry.get("methods", name)
        overrides = {"backbone.name": backbone} | {f"method.{k}": v for k, v in settings.items()}
        config = resolve_recipe(registry, entry, method_class(entry).Config, None, overrides).config
        parts = entry, config, read_dataset(folder), load_backbone(config.backbone, None, registry)
        super().__init__(*parts, seed=0, world=world or "closed", feasibility=feasibility)
        fit_to_images(self)

    def perturb(self, scale=0.05):
        return super().perturb(scale)

    def scores(self, images=None, pairs=None, world="open"):
        """Score as evaluation does; by default six validation images against a whole world."""
        method = self.method.eval()
        images = self.images() if images is None else images
        pairs = self.dataset.world_pairs(world) if pairs is None else pairs
        encoded = method_calls.encode(method, images)
        prepared = method_calls.prepare(method, pairs, world)
        return method_calls.score(method, encoded, prepared, torch.arange(len(pairs)), len(images))

    def open_world(self, images=None):
        """Return what `score` takes for the whole open world, with gradients."""
        method, pairs = self.method.eval(), self.dataset.world_pairs("open")
        encoded = method.encode(self.images() if images is None else images)
        return encoded, method.prepare(pairs), torch.arange(len(pairs))

    def reached_by(self, term):
        """Name the trained tensors to which one term of the loss gives a gradient."""
        gradients = torch.autograd.grad(term, list(self.trained.values()), allow_unused=True)
        pairs = zip(self.trained, gradients, strict=True)
        return {name for name, gradient in pairs if gradient is not None and gradient.any()}
