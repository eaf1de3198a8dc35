"""Each pair's sentences, from a file or from templates, and their frozen text features."""

import torch
from torch import Tensor

from czsl_bench.api import DataError, Task, TextTower, portable_name, read_descriptions, user_path

TEMPLATES = "templates"
_MAX_WORDS = 20

_OPENINGS = (
    "a photo of",
    "a close view of",
    "a picture that shows",
    "this is an image of",
    "a snapshot of",
    "here one can see",
    "a detailed photograph of",
    "an everyday scene with",
)
_SUBJECTS = (
    "{attr} {obj}",
    "the {obj} that is {attr}",
    "some {attr} {obj}",
    "the {attr} kind of {obj}",
    "the {obj} which looks {attr}",
    "typical {attr} {obj}",
    "one {obj} described as {attr}",
    "clearly {attr} {obj}",
)
# In this order, each eight in a row have every opening and every subject once.
SENTENCES = tuple(
    f"{opening} {_SUBJECTS[(i + shift) % len(_SUBJECTS)]}"
    for shift in range(len(_SUBJECTS))
    for i, opening in enumerate(_OPENINGS)
)


class Descriptions:
    """The first `count` sentences about each pair. `source` is a file, or TEMPLATES."""

    def __init__(self, source: str, count: int, task: Task) -> None:
        self.count, self.task = count, task
        self.path = None if source == TEMPLATES else user_path(source).absolute()
        self.origin = portable_name(str(self.path)) if self.path else "built-in templates"
        self._read = read_descriptions(self.path, task.attrs, task.objs) if self.path else {}

    def require(self, pairs: Tensor) -> None:
        """Name the first of `pairs` [P, 2] that has too few sentences."""
        if self.path is None:
            return
        counts = {(a, o): len(self._read.get((a, o), ())) for a, o in pairs.tolist()}
        if not (short := [pair for pair, found in counts.items() if found < self.count]):
            return
        (attr_idx, obj_idx), fewest = short[0], min(counts.values())
        name = f"{self.task.attrs[attr_idx]} {self.task.objs[obj_idx]}"
        other_way = (
            f"set method.descriptions_per_pair={fewest}"
            if fewest
            else "use --worlds closed if only the open world has those pairs"
        )
        raise DataError(
            f"{self.path} has {counts[short[0]]} descriptions of {name!r}, and {self.count} are "
            f"needed. {len(short):,} of {len(pairs):,} candidate pairs have too few. "
            f"Add rows for them, or {other_way}."
        )

    def sentences(self, attr_idx: int, obj_idx: int) -> list[str]:
        if self.path is None:
            attr, obj = self.task.attrs[attr_idx], self.task.objs[obj_idx]
            return [each.format(attr=attr, obj=obj) for each in SENTENCES[: self.count]]
        written = self._read[attr_idx, obj_idx][: self.count]
        return [" ".join(each.split()[:_MAX_WORDS]) for each in written]

    @torch.no_grad()
    def features(self, text: TextTower, pairs: Tensor) -> Tensor:
        """Return D [P, N, E], not normalised."""
        self.require(pairs)
        sentences = [each for pair in pairs.tolist() for each in self.sentences(*pair)]
        bodies = text.pieces(sentences, punctuated=self.path is not None)
        return text(bodies).unflatten(0, (len(pairs), self.count))
