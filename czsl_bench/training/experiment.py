"""One model's life: build, train, choose on validation, then score the test split once."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from czsl_bench.backbones.loading import load_backbone
from czsl_bench.data.inputs import Inputs
from czsl_bench.data.layout import Split
from czsl_bench.errors import PluginError, ResourceError
from czsl_bench.evaluation import Evaluation
from czsl_bench.hardware import GB
from czsl_bench.registry import Registry
from czsl_bench.team import ALONE, Team
from czsl_bench.training.build import build_method, make_task, param_groups, trained_in_trunk
from czsl_bench.training.checkpoints import restore_state, trained_state
from czsl_bench.training.feasibility import load_source
from czsl_bench.training.folder import RunFolder
from czsl_bench.training.loop import History, Trainer
from czsl_bench.training.plan import RunPlan
from czsl_bench.training.scoring import Scorer, Setting
from czsl_bench.training.trackers import Trackers, tracking

log = logging.getLogger("czsl_bench")


@dataclass(frozen=True)
class WorldResult:
    setting: Setting
    val: Evaluation
    test: Evaluation


@dataclass(frozen=True)
class Outcome:
    """All that the record needs of a model, once the model itself is gone."""

    results: list[WorldResult]
    history: History
    earlier_seconds: float  # of training that an earlier command did
    feasibility: dict[str, Any]
    trained_parameters: int
    image_size: int
    train_images: int
    pretrained: bool
    backbone_tuned: bool
    side_information: tuple[str, ...]


class Experiment:
    """A method on a pristine backbone. One that trains per world gets a single world."""

    def __init__(
        self, plan: RunPlan, worlds: Sequence[str], registry: Registry, team: Team = ALONE
    ) -> None:
        self.plan, self.worlds, self.team, config = plan, worlds, team, plan.config
        self.own_world = worlds[0] if plan.needs.per_world else None
        backbone = load_backbone(config.backbone, plan.compute, registry)
        self._pretrained = list(backbone.parameters())  # before a method adds any of its own
        self._searched: list[tuple[Setting, Evaluation]] | None = None
        source = config.eval.feasibility if "open" in worlds else "none"
        self.feasibility, self.feasibility_source = load_source(source, plan.dataset, backbone)
        self.train = plan.dataset.train.fraction(config.train.fraction)
        task = make_task(
            replace(plan.dataset, train=self.train), plan.needs, self.own_world, self.feasibility
        )
        self.method = build_method(plan.method, config.method, backbone, task, plan.seed)
        self.trains = bool(param_groups(self.method)) and config.train.epochs > 0

    def scorer(self) -> Scorer:
        plan = self.plan
        return Scorer(self.method, plan.dataset, plan.config.eval, self.feasibility, self.team)

    def inputs(self, split: Split) -> Inputs:
        config = self.plan.config
        augments = config.train.augment and split.name == "train"
        return Inputs(
            *(split, self.method.backbone, self.method.frozen_depth),
            augmentation=config.train.augmentation if augments else None,
            cache=config.cache,
            workers=config.workers,
            team=self.team,
        )

    @cached_property
    def val(self) -> Inputs:
        return self.inputs(self.plan.dataset.val)

    def run(self, folder: RunFolder, *, reuse: bool) -> Outcome:
        self._refuse_what_would_fail_later()
        tracked = tracking(self.plan, self.own_world) if self.team.leads else None
        with tracked or nullcontext(Trackers()) as trackers:
            val, test = self.val, self.inputs(self.plan.dataset.test)
            history, earlier_seconds = self._train(folder, reuse, trackers)
            trackers.log_epochs(history)
            scorer = self.scorer()
            chosen = self._searched or scorer.choose(val, self.worlds)
            tests = scorer.evaluate(test, [setting for setting, _ in chosen])
            for world, result in zip(self.worlds, tests, strict=True):
                trackers.log_test(world, result.metrics["standard"])
        method = self.method
        return Outcome(
            [WorldResult(*choice, result) for choice, result in zip(chosen, tests, strict=True)],
            history,
            earlier_seconds,
            self.feasibility_source,
            sum(p.numel() for p in method.parameters() if p.requires_grad) if self.trains else 0,
            method.backbone.image.preprocessing.size,
            len(self.train),
            method.backbone.pretrained,
            self.trains and any(param.requires_grad for param in self._pretrained),
            tuple(method.side_information),
        )

    def _refuse_what_would_fail_later(self) -> None:
        dataset, scorer, budget = self.plan.dataset, self.scorer(), self.plan.compute.memory
        if self.trains and (hidden := trained_in_trunk(self.method)):
            raise PluginError(
                f"It trains {hidden[0]}, inside the part that its frozen_depth calls frozen, where "
                'no gradient reaches. Lower frozen_depth, or set it to "pixels".'
            )
        stages = {"training": (dataset.train.pairs, True)} if self.trains else {}
        for world in self.worlds:
            stages[f"the {world} world"] = (dataset.world_pairs(world), False)
            for split in (dataset.val, dataset.test):
                scorer.evaluator(split, scorer.setting(world))
        for stage, (pairs, training) in stages.items():
            needed = self.method.held_bytes(pairs.to(self.method.device), training)
            if needed > budget:
                raise ResourceError(
                    f"The {len(pairs):,} pairs of {stage} need about {needed / GB:.2f} GB at once, "
                    f"and the budget is {budget / GB:.2f} GB. Raise memory_gb, choose a backbone "
                    "with shorter prompts (CLIP), or leave the open world out (--worlds closed)."
                )

    def _train(self, folder: RunFolder, reuse: bool, trackers: Trackers) -> tuple[History, float]:
        if not self.trains:
            return History(processes=self.team.size), 0.0
        if found := self.team.from_leader(lambda: folder.find_trained(self.own_world, reuse=reuse)):
            log.info("This model is trained already, and only needs scoring.")
            restore_state(self.method, found[0])
            return found[1], found[1].seconds

        def after_epoch(history: History) -> None:
            trackers.log_epochs(history)
            if self.team.leads:
                folder.keep_epochs(self.own_world, history)

        trainer = Trainer(
            *(self.method, self.plan.config, self.plan.seed, self.inputs(self.train)),
            *(self._validation_auc, folder.resume_points(self.own_world), self.plan.code_hash),
            *(self.team, after_epoch),
        )
        history = trainer.fit()
        if self.team.leads:
            folder.keep_trained(self.own_world, trained_state(self.method), history)
        return history, trainer.earlier_seconds

    def _validation_auc(self) -> float:
        scorer, train = self.scorer(), self.plan.config.train
        world = self.own_world or "closed"
        # A model that is validated only once is the final one, so one pass serves both purposes.
        only_once = train.validate_every >= train.epochs
        if only_once and world == "closed" == self.worlds[0] and not self.method.inference_grid:
            self._searched = scorer.choose(self.val, self.worlds)
            _, result = self._searched[0]
        else:
            (result,) = scorer.evaluate(self.val, [scorer.setting(world)])
        return result.metrics["standard"]["AUC"]
