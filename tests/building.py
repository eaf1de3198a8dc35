"""Builds methods on the toy dataset, for tests that look inside them."""

import numpy as np
import torch

from czsl_bench.backbones.loading import load_backbone
from czsl_bench.data.inputs import Inputs
from czsl_bench.data.layout import read_dataset
from czsl_bench.hardware import Compute
from czsl_bench.recipes import resolve_recipe
from czsl_bench.registry import Registry
from czsl_bench.training import scoring
from czsl_bench.training.batches import draw_batch, load_steps
from czsl_bench.training.build import build_method, make_task, method_class


class Built:
    """A method with its general recipe and `settings` as its `method.*` keys, in float32."""

    def __init__(self, name, backbone, folder, *, world=None, feasibility=None, **settings):
        registry, self.dataset = Registry(), read_dataset(folder)
        entry = registry.get("methods", name)
        cls = method_class(entry)
        overrides = {"backbone.name": backbone} | {f"method.{k}": v for k, v in settings.items()}
        self.config = resolve_recipe(registry, entry, cls.Config, None, overrides).config
        needs = cls.needs(self.config.method)
        world = world or ("closed" if needs.per_world else None)
        self.task = make_task(self.dataset, needs, world, feasibility)
        self.backbone = load_backbone(self.config.backbone, Compute(), registry)
        self.method = build_method(entry, self.config.method, self.backbone, self.task, seed=0)

    def perturb(self, scale=0.05):
        """Adapters at zero pass any invariance test, so move every trained weight first."""
        generator = torch.Generator().manual_seed(1)
        with torch.no_grad():
            for param in self.method.parameters():
                if param.requires_grad:
                    param += scale * torch.randn(param.shape, generator=generator)
        return self

    def inputs(self, split):
        return Inputs(split, self.backbone, self.method.frozen_depth, cache=False)

    def images(self, indices=range(6)):
        return next(self.inputs(self.dataset.val).batches([(list(indices), 0)]))

    def batch(self, indices=range(0, 27, 4), number=0):
        draw = draw_batch(self.method, np.array(indices), 0, number)
        return next(load_steps([[draw]], self.inputs(self.dataset.train), self.task))[0]

    def scores(self, images=None, pairs=None, world="open"):
        """Score as evaluation does; by default six validation images against a whole world."""
        images = self.images() if images is None else images
        pairs = self.dataset.world_pairs(world) if pairs is None else pairs
        method = self.method.eval()
        encoded, prepared = scoring.encode(method, images), scoring.prepare(method, pairs, world)
        return scoring.score(method, encoded, prepared, torch.arange(len(pairs)), len(images))
