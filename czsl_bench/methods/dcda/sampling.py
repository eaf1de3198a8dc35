"""Primitive relevance-guided sampling of the two auxiliary images."""

from collections.abc import Sequence

import numpy as np

from czsl_bench.api import Task
from czsl_bench.methods.parts.partners import ATTR, OBJ, PartnerIndex, WeightedChoice


class AuxiliarySampler:
    """Draws an image with the target's attribute ("attr") and one with its object ("obj")."""

    def __init__(self, task: Task, rules: Sequence[str], representatives: int) -> None:
        self.index, self.rules, self.representatives = PartnerIndex(task), rules, representatives
        seen = np.zeros((task.num_attrs, task.num_objs))  # M
        seen[tuple(self.index.pairs.T)] = 1
        self.relevance = {ATTR: seen @ seen.T, OBJ: seen.T @ seen}
        self._choices: dict[tuple[int, int, str], WeightedChoice] = {}

    def __call__(
        self, images: np.ndarray, batch_number: int, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        rule = self.rules[batch_number % len(self.rules)]
        return {
            role: np.array([self._draw(image, shared, rule, rng) for image in images])
            for role, shared in (("attr", ATTR), ("obj", OBJ))
        }

    def _draw(self, image: int, shared: int, rule: str, rng: np.random.Generator) -> int:
        pair = self.index.pair_of[image]
        candidates = self.index.neighbours(pair, shared)
        if not len(candidates):
            return self.index.image_of(pair, rng, other_than=image)
        if (key := (pair, shared, rule)) not in self._choices:
            weights = self._weights(pair, candidates, OBJ if shared == ATTR else ATTR, rule)
            self._choices[key] = WeightedChoice(candidates, weights)
        return self.index.image_of(self._choices[key].draw(rng), rng)

    def _weights(self, pair: int, candidates: np.ndarray, differs: int, rule: str) -> np.ndarray:
        if rule == "uniform":
            return np.ones(len(candidates))
        if rule == "tail":
            return 1 / self.index.counts[candidates]
        # Every relevance is at least 1, because the shared primitive counts toward it.
        primitives = self.index.pairs[:, differs]
        scores = self.relevance[differs][primitives[pair], primitives[candidates]]
        order = np.argsort(-scores if rule == "most" else scores, kind="stable")
        chosen = order[: self.representatives]
        shares = scores[chosen] / scores[chosen].sum()
        weights = np.zeros(len(candidates))
        weights[chosen] = shares if rule == "most" else np.exp(-shares)
        return weights
