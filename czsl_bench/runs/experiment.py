"""Builds a model, trains it, selects on validation, and then scores the test split once."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from czsl_bench.backbones.loading import load_backbone
from czsl_bench.evaluation import Evaluation
from czsl_bench.loading.inputs import Inputs
from czsl_bench.registry import Registry
from czsl_bench.runs.feasibility import load_source
from czsl_bench.runs.folder import RunFolder
from czsl_bench.runs.plan import RunPlan
from czsl_bench.runs.trackers import Trackers, tracking
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes
from czsl_bench.training.checkpoints import restore_state, trained_state
from czsl_bench.training.loop import History, Trainer
from czsl_bench.training.model import Model
from czsl_bench.training.scoring import Setting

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
    """One model of a run. A method that trains once per world gets a single world."""

    def __init__(
        self,
        plan: RunPlan,
        worlds: Sequence[str],
        registry: Registry,
        processes: Processes = SINGLE_PROCESS,
    ) -> None:
        self.plan, self.worlds, self.processes = plan, worlds, processes
        backbone = load_backbone(plan.config.backbone, plan.compute, registry)
        source = plan.config.eval.feasibility if "open" in worlds else "none"
        feasibility, self.feasibility_source = load_source(source, plan.dataset, backbone)
        self.model = Model(
            plan.method,
            plan.config,
            plan.dataset,
            backbone,
            seed=plan.seed,
            world=worlds[0],
            feasibility=feasibility,
            processes=processes,
        )
        self._selected: list[tuple[Setting, Evaluation]] | None = None

    @cached_property
    def val(self) -> Inputs:
        return self.model.inputs(self.plan.dataset.val)

    def run(self, folder: RunFolder, *, reuse: bool) -> Outcome:
        model = self.model
        model.require_runnable(self.worlds)
        tracked = tracking(self.plan, model.own_world) if self.processes.is_main else None
        with tracked or nullcontext(Trackers()) as trackers:
            val, test = self.val, model.inputs(self.plan.dataset.test)
            history, earlier_seconds = self._train(folder, reuse, trackers)
            trackers.log_epochs(history)
            scorer = model.scorer()
            chosen = self._selected or scorer.select_settings(val, self.worlds)
            tests = scorer.evaluate(test, [setting for setting, _ in chosen])
            for world, result in zip(self.worlds, tests, strict=True):
                trackers.log_test(world, result.metrics["standard"])
        trained_parameters = sum(param.numel() for param in model.trained.values())
        return Outcome(
            results=[WorldResult(*each, test) for each, test in zip(chosen, tests, strict=True)],
            history=history,
            earlier_seconds=earlier_seconds,
            feasibility=self.feasibility_source,
            trained_parameters=trained_parameters if model.trains else 0,
            image_size=model.backbone.image.preprocessing.size,
            train_images=len(model.dataset.train),
            pretrained=model.backbone.pretrained,
            backbone_tuned=model.tunes_backbone,
            side_information=tuple(model.method.side_information),
        )

    def _train(self, folder: RunFolder, reuse: bool, trackers: Trackers) -> tuple[History, float]:
        if not self.model.trains:
            return History(processes=self.processes.size), 0.0
        if found := self.processes.run_on_main(
            lambda: folder.find_trained(self.model.own_world, reuse=reuse)
        ):
            log.info("This model is trained already, and only needs scoring.")
            restore_state(self.model.method, found[0])
            return found[1], found[1].seconds

        def after_epoch(history: History) -> None:
            trackers.log_epochs(history)
            if self.processes.is_main:
                folder.keep_epochs(self.model.own_world, history)

        train = self.model.inputs(self.model.dataset.train, augment=self.plan.config.train.augment)
        trainer = Trainer(
            self.model.method,
            self.plan.config,
            self.plan.seed,
            train,
            self._validation_auc,
            folder.resume_points(self.model.own_world),
            self.plan.code_hash,
            self.processes,
            after_epoch,
        )
        history = trainer.fit()
        if self.processes.is_main:
            folder.keep_trained(self.model.own_world, trained_state(self.model.method), history)
        return history, trainer.earlier_seconds

    def _validation_auc(self) -> float:
        scorer, train = self.model.scorer(), self.plan.config.train
        world = self.model.own_world or "closed"
        # A model that is validated only once is the final one, so one pass serves both purposes.
        only_once = train.validate_every >= train.epochs
        if (
            only_once
            and world == "closed" == self.worlds[0]
            and not self.model.method.inference_grid
        ):
            self._selected = scorer.select_settings(self.val, self.worlds)
            _, result = self._selected[0]
        else:
            (result,) = scorer.evaluate(self.val, [scorer.setting(world)])
        return result.metrics["standard"]["AUC"]
