"""Checks that what is said to train does, and that nothing else changes."""

import math

import numpy as np

from czsl_bench.checks.case import CheckCase, optimiser_at
from czsl_bench.checks.report import Fault, some
from czsl_bench.runtime.seeds import seed_everything
from czsl_bench.training.build import method_class
from czsl_bench.training.checkpoints import restore_state, trained_state

_MOST_BATCHES = 64  # misses a branch that one batch in ten takes about once in a thousand
_BATCH, _BATCHES_PER_EPOCH = 9, 4
_RATES, _STEPS = (1e-3, 1e-4, 1e-2, 1e-5, 1e-1), 3
_FALL = 1e-4  # of the loss; rounding is a thousand times smaller


def training(case: CheckCase) -> None:
    """Steps, accumulated steps and the ends of epochs run, with a finite loss."""
    _ = case.training


def gradients(case: CheckCase) -> None:
    """Each trained tensor gets a gradient, and none that the loss uses is forgotten."""
    model = case.build().perturb()
    method, waiting = model.method, dict.fromkeys(model.trained)
    # The core has frozen what `param_groups` leaves out, so only a new instance still tells.
    raw = method_class(case.entry)(case.config.method, case.pristine_backbone(), model.task)
    left_out = [n for n, p in raw.named_parameters() if p.requires_grad and n not in waiting]
    for name, param in method.named_parameters():
        param.requires_grad_(param.requires_grad or name in left_out)

    rng, inputs = np.random.default_rng(0), model.inputs(case.dataset.train, cache=True)
    for number in range(_MOST_BATCHES):
        images = rng.choice(len(case.dataset.train), _BATCH, replace=False)
        _, found = model.gradients(images, number, inputs)
        if bad := [name for name, gradient in found.items() if not gradient.isfinite().all()]:
            raise Fault(
                f"In batch {number + 1}, the gradient of {some(bad)} is NaN or infinite.",
                "A square root, log or division at zero, perhaps in a branch that is rarely taken.",
            )
        reached = {name for name, gradient in found.items() if gradient.any()}
        if forgotten := [name for name in left_out if name in reached]:
            raise Fault(
                f"The loss uses {some(forgotten)}, built as trainable but never trained.",
                "`param_groups` leaves it out. List it there, or call requires_grad_(False) on "
                "it if it is meant to stay as it starts.",
            )
        waiting = {name: None for name in waiting if name not in reached}
        if not waiting and not left_out:
            return
        if (number + 1) % _BATCHES_PER_EPOCH == 0:  # some branches wait for a warm-up
            method.eval().end_epoch((number + 1) // _BATCHES_PER_EPOCH)
    if waiting:
        raise Fault(
            f"In {_MOST_BATCHES} batches no gradient reaches {some(waiting)}.",
            "The loss never uses it, or only behind detach, no_grad or `frozen_depth`. Use it, "
            "freeze it, or don't build it.",
        )


def frozen(case: CheckCase) -> None:
    """No other parameter moves."""
    if moved := case.training.moved:
        raise Fault(
            f"Training changes {some(moved)}, which is not in `param_groups`.",
            "It is changed in place, or shares its memory with a trained parameter: clone what "
            "you take from the backbone. A moving average belongs in a buffer.",
        )


def loss(case: CheckCase) -> None:
    """The loss falls on one batch, at one of several rates.

    Dropout masks, partners and buffers are held fixed, so the loss is a function of the weights
    alone, and small steps along a true gradient must lower it.
    """
    model = case.build().perturb()
    method, start = model.method.train(), trained_state(model.method)
    buffers = {name: value for name, value in start.items() if name not in model.trained}
    first = lowest = math.inf
    for rate in _RATES:
        restore_state(method, start)
        optimiser, losses = optimiser_at(model, rate), []
        for _ in range(_STEPS + 1):
            restore_state(method, trained_state(method) | buffers)
            seed_everything(0)
            losses.append(optimiser.step([model.batch()]))
        first, lowest = losses[0], min(lowest, losses[-1])
        if lowest < first - _FALL * abs(first):
            return
    raise Fault(
        f"The loss of one batch starts at {first:.5g}, and {_STEPS} steps on it reach at best "
        f"{lowest:.5g}, at rates from {min(_RATES):g} to {max(_RATES):g}.",
        "The gradient does not point downhill: a wrong sign in a custom backward, a detached main "
        "term, or a loss that is saturated or clamped.",
    )
