"""What TOMCAT learns from the evaluated images, one image at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.adamw import adamw


@dataclass
class AdaptationConfig:
    test_lr: float = 1e-6
    test_weight_decay: float = 1e-4
    queue_size: int = 3
    queue_weight: float = 1.25  # α
    sharpness: float = 10.0  # β
    gate_scale: float = 1.5  # θ
    alignment_weight: float = 2.5  # λ


class Shifts:
    """A table that starts at zero and trains by AdamW. It can grow, unlike a torch parameter."""

    def __init__(self, like: Tensor) -> None:
        self.table = torch.zeros_like(like, requires_grad=True)
        self.moments = [torch.zeros_like(like), torch.zeros_like(like)]
        self.steps = torch.zeros((), device=like.device)

    def add_row(self) -> None:
        self.table = F.pad(self.table.detach(), (0, 0, 0, 1)).requires_grad_()
        self.moments = [F.pad(moment, (0, 0, 0, 1)) for moment in self.moments]

    def shifted(self, features: Tensor, v: Tensor, gate_scale: float) -> Tensor:
        """Move features [N, E]. The less one is like the image v, the further it goes."""
        gates = torch.sigmoid(-gate_scale * (features @ v))
        return torch.addcmul(features, gates[:, None], self.table)

    @torch.no_grad()
    def step(self, gradient: Tensor, config: AdaptationConfig) -> None:
        adamw(
            params=[self.table],
            grads=[gradient],
            exp_avgs=self.moments[:1],
            exp_avg_sqs=self.moments[1:],
            max_exp_avg_sqs=[],
            state_steps=[self.steps],
            fused=gradient.device.type in ("cpu", "cuda"),
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=config.test_lr,
            weight_decay=config.test_weight_decay,
            eps=1e-3,
            maximize=False,
        )


class Adaptation:
    """The state for one split in one world. `t` [P, E] holds the pairs' unit text features.

    Only a pair with a queue has a row of Δ′, since the other rows would stay at zero.
    """

    def __init__(self, t: Tensor, logit_scale: float, config: AdaptationConfig) -> None:
        self.t, self.logit_scale, self.config = t, logit_scale, config
        self.text_shifts, self.image_shifts = Shifts(t), Shifts(t[:0])  # Δ and Δ′
        self.queues: dict[int, list[tuple[float, Tensor]]] = {}  # by pair: (entropy, v), sorted
        self.queued = torch.empty(0, dtype=torch.long, device=t.device)  # those pairs, in order
        self.means = t[:0].clone()  # m: a row for each of them

    def remember(self, pair: int, v: Tensor, entropy: float) -> None:
        """Offer an image to a pair's queue, which keeps its most confident ones."""
        if pair not in self.queues:
            self.queued = F.pad(self.queued, (0, 1), value=pair)
            self.means = F.pad(self.means, (0, 0, 0, 1))
            self.image_shifts.add_row()
        offered = sorted([*self.queues.get(pair, []), (entropy, v)], key=lambda item: item[0])
        self.queues[pair] = kept = offered[: self.config.queue_size]
        self.means[list(self.queues).index(pair)] = torch.stack([v for _, v in kept]).mean(dim=0)

    @torch.enable_grad()
    def score_and_learn(self, v: Tensor) -> Tensor:
        """Return the scores [P] of one image's unit feature, and then take a step on them."""
        config = self.config
        t = self.text_shifts.shifted(self.t, v, config.gate_scale)
        # Dividing the scores, and not t, saves several [P, E] tensors in the backward pass.
        z = self.logit_scale * (t @ v) / t.norm(dim=1)
        self.remember(int(z.argmax()), v, float(_entropy(z.detach())))

        m = F.normalize(self.image_shifts.shifted(self.means, v, config.gate_scale))
        closeness = torch.exp(-config.sharpness * (1 - m @ v))
        scores = z.index_add(0, self.queued, config.queue_weight * closeness)

        agreement = self.logit_scale * (m @ F.normalize(t[self.queued]).T)
        own = torch.arange(len(m), device=v.device)
        alignment = (F.cross_entropy(agreement, own) + F.cross_entropy(agreement.T, own)) / 2
        loss = _entropy(scores) + config.alignment_weight * alignment
        both = self.text_shifts, self.image_shifts
        gradients = torch.autograd.grad(loss, [shifts.table for shifts in both])
        for shifts, gradient in zip(both, gradients, strict=True):
            shifts.step(gradient, config)
        return scores.detach()


def _entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(dim=0) * logits.log_softmax(dim=0)).sum()
