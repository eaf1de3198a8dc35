"""How plausible each unseen pair is (Mancini et al. 2021), computed or read from a file.

Both functions return float32 [A * O], where pair (a, o) is at a * O + o and seen pairs are 0.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from czsl_bench.errors import DataError
from czsl_bench.evaluation.feasibility_files import read_scores, scores_by_name

log = logging.getLogger("czsl_bench")


def feasibility_from_vectors(
    attr_vectors: Tensor, obj_vectors: Tensor, train_pairs: Tensor
) -> Tensor:
    """Average how near the object is to the attribute's seen objects, and the other way round.

    attr_vectors is [A, D], obj_vectors is [O, D], train_pairs is [n, 2] as (attr, obj).
    """
    attr_cosines = _cosines(attr_vectors, "attribute")
    obj_cosines = _cosines(obj_vectors, "object")
    seen_mask = _seen_mask(len(attr_vectors), len(obj_vectors), train_pairs)  # [A, O]
    by_obj = _nearest_seen(obj_cosines, seen_mask)  # ρ_obj
    by_attr = _nearest_seen(attr_cosines, seen_mask.T).T  # ρ_attr
    return ((by_obj + by_attr) / 2).masked_fill(seen_mask, 0).flatten().float()


def load_feasibility(
    path: str | Path,
    num_attrs: int,
    num_objs: int,
    train_pairs: Tensor,
    attrs: Sequence[str] | None = None,
    objs: Sequence[str] | None = None,
) -> Tensor:
    """Read an array of scores from a .pt or .npy file. Scores by name need `attrs` and `objs`."""
    path, seen_mask = Path(path), _seen_mask(num_attrs, num_objs, train_pairs)
    values = read_scores(path)
    if not isinstance(values, Tensor):
        if attrs is None or objs is None:
            raise DataError(f"{path} holds scores by name. Give the names, as `attrs` and `objs`.")
        values = scores_by_name(path, values, attrs, objs, seen_mask)
    if values.shape not in ((num_attrs * num_objs,), (num_attrs, num_objs)):
        raise DataError(
            f"{path} holds feasibility of shape {tuple(values.shape)}, but the dataset has "
            f"{num_attrs} attributes × {num_objs} objects = {num_attrs * num_objs} pairs. "
            "Use the file made for this dataset."
        )
    values = values.flatten()
    if not values.isfinite().all():
        raise DataError(f"{path} holds NaN or infinite feasibility. Compute it again.")
    _check_zeros(path, values == 0, seen_mask.flatten())
    return values.masked_fill(seen_mask.flatten(), 0)


def _check_zeros(path: Path, zero_mask: Tensor, seen_mask: Tensor) -> None:
    """Most files mark the training pairs with 0, which gives away another split or order."""
    seen, zeros = int(seen_mask.sum()), int(zero_mask.sum())
    seen_zeros = int((zero_mask & seen_mask).sum())
    if zero_mask.all():
        raise DataError(f"{path} gives every pair the feasibility 0. Compute it again.")
    marks_other_pairs = zeros == seen or (seen_zeros > 0 and 2 * zeros >= seen)
    if seen_zeros < seen and marks_other_pairs:
        raise DataError(
            f"{path} was made for another split or order of pairs: it marks {zeros:,} pairs with "
            f"0, but only {seen_zeros:,} of the {seen:,} training pairs. Use the file made for "
            "this split, or give the scores by name."
        )
    if seen_zeros < seen:
        log.warning(
            "%s also scores training pairs. Those scores are ignored, and the order of its pairs "
            "can't be checked: it is taken as sorted attributes × sorted objects.",
            path,
        )
    if zeros > seen_zeros:
        log.warning(
            "%s gives 0 to %d unseen pairs, which is their score.", path, zeros - seen_zeros
        )


def _cosines(vectors: Tensor, kind: str) -> Tensor:
    vectors = vectors.detach().cpu().double()
    norms = vectors.norm(dim=1, keepdim=True)
    unusable = (~norms.isfinite() | (norms == 0)).nonzero()
    if len(unusable):
        raise DataError(
            f"The vector of {kind} {int(unusable[0, 0])} is zero or not finite, so it has no "
            "cosine. Correct it, or take feasibility from another source."
        )
    return (vectors / norms) @ (vectors / norms).T


def _seen_mask(num_attrs: int, num_objs: int, train_pairs: Tensor) -> Tensor:
    train_pairs = train_pairs.cpu()
    if ((train_pairs < 0) | (train_pairs >= torch.tensor([num_attrs, num_objs]))).any():
        raise DataError(
            f"A training pair lies outside the {num_attrs} attributes × {num_objs} objects. "
            "Give (attribute index, object index) in the same vocabularies."
        )
    seen_mask = torch.zeros(num_attrs, num_objs, dtype=torch.bool)
    seen_mask[train_pairs[:, 0], train_pairs[:, 1]] = True
    return seen_mask


def _nearest_seen(cosines: Tensor, seen_mask: Tensor) -> Tensor:
    """Return, at [i, j], the best cosine of j with any j' that is seen with i, or −1 if none is."""
    nearest = cosines.new_full(seen_mask.shape, -1)
    for i, partners in enumerate(seen_mask):
        if partners.any():
            nearest[i] = cosines[partners].amax(dim=0)
    return nearest
