"""Checks that a result can be had again: from its seed, from its checkpoint, from the cache."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from czsl_bench.checks.case import CheckCase, ShortTraining
from czsl_bench.checks.report import Fault, some
from czsl_bench.checks.tables import all_scores, require_all_same
from czsl_bench.checks.toy_model import ToyModel
from czsl_bench.loading.inputs import Inputs
from czsl_bench.training.build import trained_in_trunk
from czsl_bench.training.checkpoints import load_checkpoint, restore_state, save_checkpoint


def seed(case: CheckCase) -> None:
    """One seed gives one result."""
    first, second = case.training, ShortTraining(case.build().perturb())
    when = "between two runs with one seed"
    cause = (
        "A generator that the core does not seed, such as np.random.default_rng(), or state that "
        "outlives the instance. Draw from torch's global generator, or from the sampler's `rng`."
    )
    for one, other in zip(first.losses, second.losses, strict=True):
        _require_same_loss(one, other, when, cause)
    require_all_same(first.epochs[-1][1], second.epochs[-1][1], when, cause)


def checkpoint(case: CheckCase) -> None:
    """A checkpoint restores the scores and the next loss, and takes a model back an epoch."""
    training, fresh, path = case.training, case.build(), case.folder / "checkpoint.safetensors"
    (early_state, early_scores), (state, scores) = training.epochs
    save_checkpoint(path, state, {})
    restore_state(fresh.method, load_checkpoint(path)[0])
    restored, next_loss = all_scores(fresh), fresh.gradients()[0]

    own, other = _loose_state(training.model), _loose_state(fresh)
    lost = [name for name in own | other if own.get(name) != other.get(name)]
    cause = (
        f"Training, scoring or `end_epoch` changes state that no checkpoint holds"
        f"{f' ({some(lost)})' if lost else ''}. Keep it in a persistent buffer, with "
        "register_buffer, and keep nothing that was computed from earlier weights."
    )
    require_all_same(scores, restored, "when a new instance loads the checkpoint", cause)
    _require_same_loss(
        training.next_loss, next_loss, "when training resumes from a checkpoint", cause
    )
    restore_state(training.model.method, early_state)
    require_all_same(early_scores, all_scores(training.model), "on going back an epoch", cause)


def cache(case: CheckCase) -> None:
    """The cached path equals the plain one, in scores and in gradients."""
    model, splits = case.build(), (case.dataset.train, case.dataset.val)
    depth = model.method.frozen_depth
    if hidden := trained_in_trunk(model.method.eval()):
        raise Fault(
            f"frozen_depth={depth!r} covers {some(hidden)}, which is said to train.",
            "The core runs the tower up to there without gradients, and caches the result. Lower "
            '`frozen_depth` to the first block that trains, or to "pixels", and run the rest in '
            "`encode`.",
        )

    # As in a run, the cache predates training, and another method may have filled it.
    pristine = case.pristine_backbone()
    for split in splits:
        Inputs(split, pristine, depth, views=model.needs.views)
    train, val = (model.inputs(split, cache=True) for split in splits)
    model.perturb()
    when = "when the images come from the cache"
    cause = (
        f"The method changes what the tower does before frozen_depth={depth!r}, as with a hook or "
        "a patched forward. Lower `frozen_depth`, and do that work in `encode`."
    )
    require_all_same(all_scores(model), all_scores(model, val), when, cause)
    if not model.trained:
        return
    # A step changes buffers, so the plain path gets an instance of its own.
    other = case.build().perturb()
    (plain_loss, plain), (cached_loss, cached) = other.gradients(), model.gradients(inputs=train)
    _require_same_loss(plain_loss, cached_loss, when, cause, share=1e-4)
    if differing := _differing(plain, cached):
        raise Fault(f"The gradient of {some(differing)} changes {when}.", cause)


def _require_same_loss(
    one: float, other: float, when: str, cause: str, share: float = 1e-5
) -> None:
    if not math.isclose(one, other, rel_tol=share, abs_tol=1e-6):
        raise Fault(f"The loss changes from {one:.6g} to {other:.6g} {when}.", cause)


def _differing(plain: dict[str, Tensor], cached: dict[str, Tensor]) -> list[str]:
    # A gradient that is zero in theory, as of a bias before BatchNorm, is all rounding.
    floor = 1e-5 * max((float(gradient.norm()) for gradient in plain.values()), default=0.0)
    return sorted(plain.keys() ^ cached.keys()) or [
        name for name, g in plain.items() if (g - cached[name]).norm() > 1e-2 * g.norm() + floor
    ]


def _loose_state(model: ToyModel) -> dict[str, Any]:
    """Return the plain attributes and unsaved buffers, to name a culprit in a message."""
    method, state = model.method, {}
    saved = method.state_dict().keys()
    for prefix, module in method.named_modules():
        for key, value in (vars(module) | dict(module.named_buffers(recurse=False))).items():
            name = f"{prefix}.{key}".lstrip(".")
            if isinstance(value, Tensor | np.ndarray) and name not in saved:
                state[name] = value.tolist()
            elif isinstance(value, int | float | str) and key != "training":
                state[name] = value
    return state
