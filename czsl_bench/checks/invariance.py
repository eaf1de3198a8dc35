"""Checks that a score depends on the image and the pair, and not on how they are served."""

from contextlib import suppress
from dataclasses import replace

import torch

from czsl_bench.checks.case import CheckCase
from czsl_bench.checks.report import Fault
from czsl_bench.checks.tables import IMAGES, Table, all_scores, require_same
from czsl_bench.errors import ResourceError
from czsl_bench.training.audit import tolerance

_SMALL_BUDGET = 2**19  # bytes: a few prompts of a tiny tower at a time


def scores(case: CheckCase) -> None:
    """Scores have the right shape, are finite, and tell images and pairs apart."""
    for world, table in all_scores(case.untrained).items():
        for dim, same, cause in (
            (1, "image", "`encode` or `score` drops the image, or averages over the batch."),
            (2, "pair", "`prepare` or `score` drops the pairs, or averages over them."),
        ):
            if ((table - table.narrow(dim, 0, 1)).abs() <= tolerance(table)).all():
                raise Fault(f"Every {same} gets the same scores in the {world} world.", cause)


def repeat(case: CheckCase) -> None:
    """Scoring again gives the same scores."""
    cause = (
        "Dropout or noise that stays on in evaluation (F.dropout needs training=self.training), "
        "or a tensor that scoring changes in place. A method that adapts to the images on purpose "
        "declares Needs(transductive=True), and keeps its state in its own attributes."
    )
    for table, expected in case.tables:
        for again in (table, Table(table.model, table.world)):
            require_same(expected, again.scores(), "when the same images are scored again", cause)


def batch(case: CheckCase) -> None:
    """An image's scores don't depend on its batch mates or their order."""
    cause = (
        "`encode` or `score` mixes the images of a batch: attention that takes the batch for the "
        "sequence (nn.MultiheadAttention needs batch_first=True), a mean, softmax or norm over "
        "dimension 0, or a reshape where a transpose is meant. If it is meant, declare "
        "Needs(transductive=True)."
    )
    for table, expected in case.tables:
        tower, count = table.model.backbone.image, len(IMAGES)
        others = [i for i in range(len(case.dataset.val)) if i not in IMAGES]
        require_same(expected, table.scores(IMAGES[:1]), "when an image is scored alone", cause)
        rolled = table.scores(IMAGES[2:] + IMAGES[:2]).roll(2, dims=1)
        require_same(expected, rolled, "when the batch is reordered", cause)
        swapped = table.scores([*IMAGES[:3], *others[: count - 3]])[:, :3]
        require_same(expected, swapped, "when other images share the batch", cause)
        # Where two axes are equally long, a wrong broadcast or a guess at the layout goes unseen.
        sizes = dict.fromkeys([tower.num_tokens, tower.grid**2, tower.grid**2 + 1], "tokens")
        for size, what in (sizes | {len(table.columns): "pairs"}).items():
            got = table.scores([*IMAGES, *others * size][:size])[:, :count]
            require_same(expected, got, f"in a batch of {size} images, as many as {what}", cause)


def restart(case: CheckCase) -> None:
    """A transductive method starts each split and world from its trained state."""
    for table, _ in case.tables:
        scorer, val = table.model.scorer(batch_size=len(IMAGES)), table.model.val
        setting = scorer.setting(table.world)
        first, _, second = (
            torch.cat([block for _, block in scorer.scores(inputs, setting)])[None]
            for inputs in (val, table.model.inputs(case.dataset.test), val)
        )
        require_same(
            first,
            second,
            "when a split is scored again after another",
            "State that the core can't restore, in a global, a class attribute or a closure. "
            "Keep what adapts in the method's own attributes, or in what `prepare` returns.",
        )


def chunks(case: CheckCase) -> None:
    """Neither the chunks of columns nor the memory budget changes a score."""
    for table, expected in case.tables:
        require_same(
            expected,
            table.scores(chunks=table.columns.tensor_split([1, 4, 4 + len(IMAGES)])),
            "when the columns come in chunks",
            "`score` normalises or attends over the columns that it is given, or changes its "
            "inputs in place. Work on the whole list of pairs belongs in `prepare`.",
        )
        backbone, compute = table.model.backbone, table.model.backbone.compute
        backbone.place(replace(compute, memory=_SMALL_BUDGET))
        try:
            with suppress(ResourceError):  # a refusal is no wrong score
                require_same(
                    expected,
                    Table(table.model, table.world).scores(),
                    "under a small memory budget",
                    "Something that runs on one chunk at a time, such as a text adapter, mixes the "
                    "rows of its chunk. Pass `updates` to the text tower to see all prompts.",
                )
        finally:
            backbone.place(compute)


def order(case: CheckCase) -> None:
    """The order of the candidates changes nothing."""
    for table, expected in case.tables:
        shuffle = torch.randperm(len(table.columns), generator=torch.Generator().manual_seed(0))
        require_same(
            expected[..., shuffle],
            table.scores(chunks=[shuffle]),
            "when `columns` is shuffled",
            "`score` takes `columns` for a sorted range. Index what `prepare` returned with it.",
        )
        require_same(
            expected[..., shuffle],
            Table(table.model, table.world, shuffle).scores(),
            "when `prepare` gets the same pairs in another order",
            "`prepare` assumes an order, sorts the pairs or ignores them. Row i of what it returns "
            "must belong to pairs[i].",
        )
