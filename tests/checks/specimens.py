"""Honest methods for the checks to judge, and a backbone that loads quickly."""

from dataclasses import dataclass
from types import SimpleNamespace

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from czsl_bench import api
from czsl_bench.backbones.image import TimmImageTower
from czsl_bench.registry import Registry


def load_micro(config):
    vit = VisionTransformer(16, 8, num_classes=0, embed_dim=12, depth=2, num_heads=1)
    return api.Backbone(
        TimmImageTower(vit, api.Preprocessing(16, (0.5,) * 3, (0.5,) * 3)), None, 10
    )


def micro_registry():
    """Offer "micro", an image tower that loads far faster than the tiny backbones."""
    hook = api.hookimpl(lambda: [api.BackboneSpec("micro", load_micro)])
    return Registry({"micro": SimpleNamespace(czsl_backbones=hook)})


class Sound(api.Method):
    """A vector for each primitive, and an adapter that starts at zero."""

    def __init__(self, config, backbone, task):
        super().__init__(config, backbone, task)
        self.width = width = backbone.image.feature_width
        self.attrs = nn.Parameter(torch.randn(task.num_attrs, width))
        self.objs = nn.Parameter(torch.randn(task.num_objs, width))
        self.adapter = nn.Linear(width, width, bias=False)
        nn.init.zeros_(self.adapter.weight)
        self.add()

    def add(self):
        pass

    def prepare(self, pairs):
        return self.attrs[pairs[:, 0]] + self.objs[pairs[:, 1]]

    def encode(self, images):
        return images + self.adapter(images)


class Unusual(Sound):
    """Honest, in every way that a careless check would take for a fault."""

    @dataclass
    class Config:
        dropout: float = 0.8

    @classmethod
    def needs(cls, config):
        return api.Needs(unseen_pairs=True, per_world=True)

    def add(self):
        self.head = nn.Sequential(
            nn.Linear(self.width, self.width),
            nn.BatchNorm1d(self.width),
            nn.Dropout(self.config.dropout),
        )
        self.teacher = nn.Linear(self.width, self.width)  # left out, and behind no_grad
        self.fixed = nn.Linear(self.width, self.width).requires_grad_(False)
        self.rare, self.late = (nn.Parameter(torch.zeros(self.width)) for _ in range(2))
        self.temperature = nn.Parameter(torch.tensor(0.01))
        self.register_buffer("epoch", torch.tensor(0))
        self.register_buffer("steps", torch.tensor(0))
        self.calls = 0  # loose state that no result depends on

    def param_groups(self):
        own = [p for n, p in self.named_parameters() if p.requires_grad and "teacher" not in n]
        return [{"params": own}]

    def prepare(self, pairs):
        features = super().prepare(pairs)
        return features - features.mean(dim=0)  # depends on the set, and not on its order

    def encode(self, images):
        self.calls += 1
        with torch.no_grad():
            hint = self.teacher(images)
        x = self.head(self.fixed(super().encode(images))) + 0.1 * hint
        if self.training and torch.rand(()) < 0.1:
            x = x + self.rare
        return x + self.late if self.epoch >= 3 else x

    def score(self, encoded, prepared, columns):
        return api.cosine(encoded, prepared[columns]) / self.temperature

    def loss(self, batch):
        self.steps += 1
        return super().loss(batch) + 100 * self.steps

    def end_epoch(self, epoch):
        self.epoch.fill_(epoch)
