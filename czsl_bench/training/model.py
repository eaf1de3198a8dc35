"""A method on its backbone, with the inputs and the scorer of one dataset."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import Tensor

from czsl_bench.backbones.towers import Backbone
from czsl_bench.config import Config
from czsl_bench.data.layout import Dataset, Split
from czsl_bench.errors import PluginError, ResourceError, is_out_of_memory
from czsl_bench.loading.inputs import Inputs, SharedDepths
from czsl_bench.method import Method
from czsl_bench.records import Audit
from czsl_bench.registry import Entry
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes
from czsl_bench.runtime.memory import GB
from czsl_bench.training.audit import audit, perturb
from czsl_bench.training.build import (
    build_method,
    make_task,
    method_class,
    param_groups,
    trained_in_trunk,
)
from czsl_bench.training.checkpoints import State, initialise_from
from czsl_bench.training.scorer import Scorer
from czsl_bench.training.snapshot import restored_afterwards


class Model:
    """Builds a method on a pristine `backbone`. `run`, `predict` and `check` all start here.

    `world` matters only to a method that trains once per world. `feasibility` is [A, O], and
    `feasibility_source` is what the record says of it. `start` gives the tensors that the newly
    built method starts from.
    """

    def __init__(
        self,
        entry: Entry,
        config: Config,
        dataset: Dataset,
        backbone: Backbone,
        *,
        seed: int,
        world: str = "closed",
        feasibility: Tensor | None = None,
        feasibility_source: Mapping[str, str | None] | None = None,
        processes: Processes = SINGLE_PROCESS,
        start: Callable[[Method], State] | None = None,
        sort_images: bool = False,
        shared_depths: SharedDepths | None = None,
    ) -> None:
        self.config, self.backbone, self.seed, self.processes = config, backbone, seed, processes
        self.feasibility, self.feasibility_source = feasibility, feasibility_source
        self.shared_depths = shared_depths or {}
        self.needs = method_class(entry).needs(config.method)
        train = dataset.train.fraction(config.train.fraction, config.train.shots)
        if sort_images or self.needs.transductive:  # the records' order then has no say in a run
            train = train.select(sorted(range(len(train)), key=train.images.__getitem__))
        self.dataset = replace(dataset, train=train)
        self.own_world = world if self.needs.per_world else None
        self.task = make_task(self.dataset, self.needs, self.own_world, feasibility)
        pretrained = list(backbone.parameters())  # before the method can add its own
        self.method = build_method(entry, config.method, backbone, self.task, seed)
        if config.compile:
            backbone.compile_blocks()
        self.trains = bool(param_groups(self.method)) and config.train.epochs > 0
        changed = list(self.trained.values()) if self.trains else []
        self.initial_state = start(self.method) if start else None
        if self.initial_state is not None:
            changed += initialise_from(self.method, self.initial_state)
        self.tunes_backbone = not set(map(id, changed)).isdisjoint(map(id, pretrained))

    @property
    def trained(self) -> dict[str, Tensor]:
        """The parameters that train, by name."""
        return {name: p for name, p in self.method.named_parameters() if p.requires_grad}

    @property
    def training_world(self) -> str:
        """The world whose validation selects the epoch."""
        return self.own_world or "closed"

    @cached_property
    def val(self) -> Inputs:
        return self.inputs(self.dataset.val)

    def scorer(self, *, transductive: bool = False, **changes: Any) -> Scorer:
        """Return a scorer for the weights as they are now. `changes` replace `eval` settings."""
        config = replace(self.config.eval, **changes)
        return Scorer(
            self.method,
            self.dataset,
            config,
            self.feasibility,
            self.processes,
            transductive=transductive,
        )

    def audited_scorer(self, worlds: Sequence[str], **changes: Any) -> tuple[Scorer, Audit]:
        """Audit the weights as they are now, and return a scorer that suits the finding."""
        scorer = self.scorer(**changes)
        own = audit(scorer, self.val, worlds)
        for each in self.processes.all_gather(own):
            if each.finding:
                return self.scorer(transductive=True, **changes), each
        return scorer, own

    def would_mix_images(self) -> bool:
        """Say whether an audit finds the method transductive before it has trained."""
        val, finding = self.val, None
        with restored_afterwards(self.method):
            perturb(self.trained.values())  # an adapter at zero would hide what it mixes
            try:
                finding = audit(self.scorer(), val, [self.training_world]).finding
            except Exception as error:  # a method need not be able to score before it has trained
                if is_out_of_memory(error):
                    raise
        return any(self.processes.all_gather(finding))

    def inputs(self, split: Split, *, cache: bool = True, augment: bool = False) -> Inputs:
        """Return a split's images as `encode` receives them."""
        return Inputs(
            split,
            self.backbone,
            self.method.frozen_depth,
            augmentation=self.config.train.augmentation if augment else None,
            cache=cache and self.config.cache,
            workers=self.config.workers,
            processes=self.processes,
            views=self.needs.views,
            image_cache_gb=self.config.image_cache_gb,
            augmented_cache_gb=self.config.augmented_cache_gb,
            epochs=self.config.train.epochs,
            shared_depths=self.shared_depths,
        )

    def require_runnable(self, worlds: Sequence[str]) -> None:
        """Refuse now what would fail, or silently not train, later in the run."""
        dataset, scorer, budget = self.dataset, self.scorer(), self.backbone.compute.memory
        if self.trains and (hidden := trained_in_trunk(self.method)):
            raise PluginError(
                f"It trains {hidden[0]}, inside the part that its frozen_depth calls frozen, where "
                'no gradient reaches. Lower frozen_depth, or set it to "pixels".'
            )
        phases = {"training": (dataset.train.pairs, True)} if self.trains else {}
        for world in worlds:
            phases[f"the {world} world"] = (dataset.world_pairs(world), False)
            for split in (dataset.val, dataset.test):
                scorer.evaluator(split, scorer.setting(world))
        for phase, (pairs, training) in phases.items():
            self.method.require_candidates(pairs)
            needed = self.method.held_bytes(pairs.to(self.method.device), training)
            if needed > budget:
                raise ResourceError(
                    f"The {len(pairs):,} pairs of {phase} need about {needed / GB:.2f} GB at once, "
                    f"and the budget is {budget / GB:.2f} GB. Raise memory_gb, choose a backbone "
                    "with shorter prompts (CLIP), or leave the open world out (--worlds closed)."
                )
