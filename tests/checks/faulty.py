"""Variants of a sound method, each with one deliberate fault."""

import numpy as np
import torch
from checks.specimens import Sound
from torch import nn
from torch.nn import functional as F

from czsl_bench import api


class Transposed(Sound):
    def score(self, encoded, prepared, columns):
        return super().score(encoded, prepared, columns).T


class MasksWithInfinity(Sound):
    def score(self, encoded, prepared, columns):
        scores = super().score(encoded, prepared, columns)
        return scores.masked_fill(columns == 17, -torch.inf)


class IgnoresTheImage(Sound):
    def encode(self, images):
        return torch.ones_like(images)


class Crashes(Sound):
    def encode(self, images):
        return self.adapter(images[:, 1:])


class DropsInEvaluation(Sound):
    def encode(self, images):
        return F.dropout(super().encode(images), 0.1)


class MixesBehindZero(Sound):
    """Attention across the batch, in an adapter that adds nothing until it has trained."""

    def add(self):
        self.attention = nn.MultiheadAttention(self.width, 1, bias=False)

    def encode(self, images):
        return images + self.adapter(self.attention(images, images, images)[0])


class MixesBehindMask(MixesBehindZero):
    """One huge score must not widen the tolerance of the rest."""

    def score(self, encoded, prepared, columns):
        masked = (prepared[columns] == self.attrs[0] + self.objs[0]).all(dim=1)
        return super().score(encoded, prepared, columns) - 1e9 * (masked & (not self.training))


class MixesBehindGrid(Sound):
    def add(self):
        self.weight, self.inference_grid = 0.0, {"weight": [0.0, 0.5, 1.0]}

    def score(self, encoded, prepared, columns):
        return super().score(encoded - self.weight * encoded.mean(dim=0), prepared, columns)


class MixesInOpenWorld(Sound):
    @classmethod
    def needs(cls, config):
        return api.Needs(per_world=True)

    def encode(self, images):
        x = super().encode(images)
        return x if self.task.feasibility is None else x - 0.1 * x.mean(dim=0)


class GuessesTheLayout(Sound):
    frozen_depth = 2

    def encode(self, images):
        tower = self.backbone.image
        tokens = images.transpose(0, 1) if len(images) == tower.num_tokens else images
        return super().encode(tower.pool(tokens))


class NormalisesTheChunk(Sound):
    def score(self, encoded, prepared, columns):
        return super().score(encoded, prepared, columns).log_softmax(dim=1)


class MixesPromptsOfAChunk(Sound):
    def prepare(self, pairs):
        text, task = self.backbone.text, self.task
        names = [f"{task.attrs[a]} {task.objs[o]}" for a, o in pairs.tolist()]
        features = text(text.pieces(names), adapter=lambda block, site, h: h + h.mean(dim=0))
        return super().prepare(pairs) + features


class SortsThePairs(Sound):
    def prepare(self, pairs):
        return super().prepare(pairs.unique(dim=0))


class SlicesTheColumns(Sound):
    def score(self, encoded, prepared, columns):
        return super().score(encoded, prepared, slice(columns.min(), columns.max() + 1))


class DetachesTheLoss(Sound):
    def loss(self, batch):
        return super().loss(batch).detach()


class RootOfZero(Sound):
    def loss(self, batch):
        return super().loss(batch) + (0 * self.attrs).sum().sqrt()


class RareRootOfZero(Sound):
    def add(self):
        self.rare = nn.Parameter(torch.ones(3))

    def loss(self, batch):
        extra = (0 * self.rare).sum().sqrt() if torch.rand(()) < 0.1 else 0
        return super().loss(batch) + extra


class HasADeadLayer(Sound):
    def add(self):
        self.spare = nn.Linear(3, 3)


class MultipliesByZero(Sound):
    def encode(self, images):
        return images + 0 * self.adapter(images)


class ForgetsAGroup(Sound):
    def param_groups(self):
        return [{"params": [self.attrs, self.objs]}]


class SharesTheBackbone(Sound):
    def add(self):
        self.shift = nn.Parameter(self.backbone.image.inner.pos_embed[0, 0])  # no clone

    def encode(self, images):
        return super().encode(images) + self.shift


class Climbs(Sound):
    def loss(self, batch):
        loss = super().loss(batch)
        return 2 * loss.detach() - loss


class UnseededStart(Sound):
    def add(self):
        self.attrs.data += torch.from_numpy(np.random.default_rng().normal(size=self.attrs.shape))


class UnseededTraining(Sound):
    def loss(self, batch):
        return super().loss(batch) * np.random.default_rng().uniform(1, 2)


class LooseScale(Sound):
    def add(self):
        self.scale = 1.0

    def score(self, encoded, prepared, columns):
        return self.scale * super().score(encoded, prepared, columns)

    def end_epoch(self, epoch):
        self.scale = 1.0 + (epoch >= 4)


class LooseMargin(Sound):
    """Its scores survive a checkpoint, but a resumed run would train differently."""

    def add(self):
        self.register_buffer("margin", torch.zeros(()), persistent=False)

    def loss(self, batch):
        return super().loss(batch) + self.margin * self.attrs.square().mean()

    def end_epoch(self, epoch):
        self.margin += 0.1


class KeepsOldFeatures(Sound):
    """Clears what it keeps when training resumes, but not when weights are restored."""

    def add(self):
        self.kept = {}

    def prepare(self, pairs):
        if self.training:
            self.kept.clear()
            return super().prepare(pairs)
        return self.kept.setdefault(str(pairs.tolist()), super().prepare(pairs))


class HidesATrainedBlock(Sound):
    def add(self):
        self.backbone.image.blocks[-1].requires_grad_(True)


class HooksTheTrunk(Sound):
    def add(self):
        self.backbone.image.blocks[0].register_forward_hook(lambda block, x, out: out.relu())


class DropsInTheTrunk(Sound):
    def add(self):
        self.backbone.image.blocks[0].register_forward_hook(
            lambda block, x, out: F.dropout(out, 0.3, self.training)
        )


class BendsTheTrunksGradient(Sound):
    """Scores and loss are the same on both paths; only a gradient tells them apart."""

    def add(self):
        self.gain = 1.0
        self.backbone.image.blocks[0].register_forward_hook(self._note)

    def _note(self, block, x, out):
        self.gain = 2.0 if self.training else 1.0

    def loss(self, batch):
        loss = super().loss(batch)
        return loss.detach() + self.gain * (loss - loss.detach())
