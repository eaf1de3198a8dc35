"""How plausible each unseen pair is (Mancini et al. 2021), computed or read from a file.

Both functions return float32 [A * O], where pair (a, o) is at a * O + o and seen pairs are 0.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from czsl_bench.errors import DataError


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
    path: str | Path, num_attrs: int, num_objs: int, train_pairs: Tensor
) -> Tensor:
    """Read `{"feasibility": tensor}` or a bare tensor from a .pt file, or an array from a .npy."""
    path = Path(path)
    values = _read(path)
    if values.shape not in ((num_attrs * num_objs,), (num_attrs, num_objs)):
        raise DataError(
            f"{path} holds feasibility of shape {tuple(values.shape)}, but the dataset has "
            f"{num_attrs} attributes × {num_objs} objects = {num_attrs * num_objs} pairs. "
            "Use the file made for this dataset."
        )
    values = values.flatten()
    if not values.isfinite().all():
        raise DataError(f"{path} holds NaN or infinite feasibility. Compute it again.")
    seen_mask = _seen_mask(num_attrs, num_objs, train_pairs).flatten()
    if ((values == 0) != seen_mask).any():
        raise DataError(
            f"{path} was made for another split or order of pairs: training pairs, and only they, "
            f"must be 0, but {int(values[seen_mask].count_nonzero())} of them are not and "
            f"{int((values[~seen_mask] == 0).sum())} others are. Use the file made for this split."
        )
    return values


def _read(path: Path) -> Tensor:
    try:
        if path.suffix.lower() == ".npy":
            array = np.load(path, allow_pickle=False).astype(np.float32, casting="same_kind")
            content = torch.from_numpy(array)
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise DataError(
            f"Can't read the feasibility file {path}: {error.strerror or error}. Check the path."
        ) from error
    except Exception as error:  # the unpickler raises nearly anything on a file that isn't its own
        raise DataError(
            f"{path} is damaged or holds more than numbers. "
            "Save it with torch.save({'feasibility': tensor}, path), or with numpy.save as .npy."
        ) from error
    values = content.get("feasibility") if isinstance(content, dict) else content
    if not isinstance(values, Tensor) or not values.is_floating_point():
        raise DataError(
            f"{path} holds no float tensor under 'feasibility'. "
            "Save it with torch.save({'feasibility': tensor}, path)."
        )
    return values.detach().float()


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
