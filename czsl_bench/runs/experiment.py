"""Builds a model, trains it, selects on validation, and then scores the test split once."""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from torch import Tensor

from czsl_bench.backbones.loading import load_backbone
from czsl_bench.data.layout import Dataset
from czsl_bench.evaluation import Evaluation
from czsl_bench.loading.inputs import Inputs
from czsl_bench.method import Method
from czsl_bench.registry import Registry
from czsl_bench.runs.base_run import base_plan
from czsl_bench.runs.feasibility import load_source
from czsl_bench.runs.init_from import SourceRun
from czsl_bench.runs.model_files import ModelFiles
from czsl_bench.runs.plan import RunPlan
from czsl_bench.runs.trackers import Trackers, tracking
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes
from czsl_bench.training.audit import perturb
from czsl_bench.training.checkpoints import restore_state, trained_state
from czsl_bench.training.loop import History, Trainer
from czsl_bench.training.model import Model
from czsl_bench.training.scorer import Scorer, Setting, best_settings
from czsl_bench.training.snapshot import restored_afterwards

log = logging.getLogger("czsl_bench")

_FOUND_TRANSDUCTIVE = (
    "%s is transductive: an image's scores change %s. It is scored in a fixed shuffle, in batches "
    "of 128, and ranked apart. If this is meant, declare Needs(transductive=True). If not, "
    "`czsl-bench check` names the likely cause."
)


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
    files: ModelFiles
    earlier_seconds: float  # of training that an earlier command did
    audit: dict[str, Any]
    feasibility: Tensor | None
    feasibility_source: dict[str, Any]
    trained_parameters: int
    image_size: int
    dataset: Dataset  # with the training images that the model had
    pretrained: bool
    backbone_hash: str
    backbone_tuned: bool
    side_information: tuple[str, ...]
    prompt: str | None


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
        self.registry = registry
        self._build(sort_images=False)
        self._selected: list[tuple[Setting, Evaluation]] | None = None

    def _build(self, *, sort_images: bool) -> None:
        plan, world, init_from = self.plan, self.worlds[0], self.plan.config.train.init_from
        backbone = load_backbone(plan.config.backbone, plan.compute, self.registry)
        source = plan.config.eval.feasibility if "open" in self.worlds else "none"
        feasibility, self.feasibility_source = load_source(source, plan.dataset, backbone)
        source_run = SourceRun.open(init_from) if init_from else None
        if source_run and source_run.record.backbone_hash not in (None, backbone.weights_hash):
            log.warning(
                "train.init_from names a run on another backbone, %s.", source_run.record.backbone
            )
        self.model = Model(
            plan.method,
            plan.config,
            plan.dataset,
            backbone,
            seed=plan.seed,
            world=world,
            feasibility=feasibility,
            processes=self.processes,
            initial_state=source_run.state(world) if source_run else None,
            sort_images=sort_images,
        )

    def _sort_images_if_transductive(self) -> None:
        """Rebuild a method that is transductive without declaring it, on sorted training images.

        Its figures then don't depend on the order of the dataset's records, even through training.
        """
        model, images = self.model, self.model.dataset.train.images
        if not model.trains or list(images) == sorted(images):
            return
        val, finding = self.val, None
        # A method need not be able to score before it has trained.
        with suppress(Exception), restored_afterwards(model.method):
            perturb(model.trained.values())  # an adapter at zero would hide what it mixes
            scorer = model.scorer()
            scorer.processes = SINGLE_PROCESS
            finding = scorer.audit(val, [model.own_world or "closed"])["finding"]
        if any(self.processes.all_gather(finding)):
            del self.val
            self._build(sort_images=True)

    @cached_property
    def val(self) -> Inputs:
        return self.model.inputs(self.plan.dataset.val)

    def run(self, *, reuse: bool) -> Outcome:
        self.model.require_runnable(self.worlds)
        self._sort_images_if_transductive()
        model = self.model
        files = ModelFiles(self.plan, model.own_world, reuse=reuse)
        tracked = tracking(self.plan, model.own_world) if self.processes.is_main else None
        with tracked or nullcontext(Trackers()) as trackers:
            val, test = self.val, model.inputs(self.plan.dataset.test)
            history, earlier_seconds = self._train(files, trackers.log_epochs)
            trackers.log_epochs(history)
            scorer = model.scorer()
            audit = scorer.audit(val, self.worlds)
            if scorer.transductive and not scorer.declared:
                log.warning(_FOUND_TRANSDUCTIVE, self.plan.method.spec.name, audit["finding"])
                self._selected = None  # the epoch's audit may not have covered every world
            chosen = self._selected or scorer.select_settings(val, self.worlds)
            tests = scorer.evaluate(test, [setting for setting, _ in chosen])
            for world, result in zip(self.worlds, tests, strict=True):
                trackers.log_test(world, result.metrics["standard"])
        trained_parameters = sum(param.numel() for param in model.trained.values())
        return Outcome(
            results=[WorldResult(*each, test) for each, test in zip(chosen, tests, strict=True)],
            history=history,
            files=files,
            earlier_seconds=earlier_seconds,
            audit=audit,
            feasibility=model.feasibility,
            feasibility_source=self.feasibility_source,
            trained_parameters=trained_parameters if model.trains else 0,
            image_size=model.backbone.image.preprocessing.size,
            dataset=model.dataset,
            pretrained=model.backbone.pretrained,
            backbone_hash=model.backbone.weights_hash,
            backbone_tuned=model.tunes_backbone,
            side_information=tuple(model.method.side_information),
            prompt=None if model.trains else model.method.zero_shot_prompt,
        )

    def validate(self, after_epoch: Callable[[History], None]) -> float:
        """Train, and return the first world's validation AUC. The test split is never opened."""
        self.model.require_runnable(self.worlds)
        self._sort_images_if_transductive()
        self._train(ModelFiles(self.plan, self.model.own_world, reuse=True), after_epoch)
        scorer = self.model.scorer()
        scorer.audit(self.val, self.worlds)
        (_, result), *_ = self._selected or scorer.select_settings(self.val, self.worlds)
        return result.metrics["standard"]["AUC"]

    def _train(
        self, files: ModelFiles, after_epoch: Callable[[History], None]
    ) -> tuple[History, float]:
        """Return the training's history, and the seconds of it that earlier commands spent."""
        method, is_main = self.model.method, self.processes.is_main
        if not self.model.trains:
            return History(processes=self.processes.size), 0.0
        if found := self.processes.run_on_main(files.find_trained):
            log.info("This model is trained already, and only needs scoring.")
            state, history = found
            restore_state(method, state)
            return history, history.seconds

        base = base_plan(self.plan, self.registry)
        if base and files.reuse:
            base_files = ModelFiles(base, self.model.own_world, reuse=True)
            if found := self.processes.run_on_main(base_files.find_finished):
                log.info("Using the finished run of %s.", base.method.spec.name)
                state, history = found
                restore_state(method, state)
                history.code_hash = self.plan.code_hash
                if is_main:
                    files.keep_trained(state, history)
                return history, history.seconds

        def report(history: History) -> None:
            after_epoch(history)
            if is_main:
                files.keep_epochs(history)

        own_worlds = [self.model.own_world or "closed"]
        trainee = Experiment(base, own_worlds, self.registry, self.processes) if base else self
        trainer = Trainer(
            trainee.model, trainee._validation_auc, files.resume_points, self.plan.code_hash, report
        )
        history = trainer.fit()
        state = trained_state(trainee.model.method)
        if base:
            restore_state(method, state)
        if is_main:
            files.keep_trained(state, history)
        return history, trainer.earlier_seconds

    def _validation_auc(self) -> float:
        """Return the AUC by which an epoch is selected."""
        scorer, world = self.model.scorer(), self.model.own_world or "closed"
        scorer.config = replace(scorer.config, order="shuffled")  # label order selects nothing
        scorer.audit(self.val, [world])
        if self._is_final_validation(scorer):
            tried, own = scorer.search(self.val, self.worlds), _own_point(scorer.method)
            self._selected = best_settings(tried)
            result = next(result for setting, result in tried if setting.inference == own)
        else:
            (result,) = scorer.evaluate(self.val, [scorer.setting(world)])
        return result.metrics["standard"]["AUC"]

    def _is_final_validation(self, scorer: Scorer) -> bool:
        """Say whether this is the only validated epoch, and the final search would repeat it."""
        grid, own = scorer.method.inference_grid, _own_point(scorer.method)
        is_searched = self.worlds[0] == "closed" and all(own[name] in grid[name] for name in grid)
        is_scored_alike = not scorer.transductive or self.plan.config.eval.order == "shuffled"
        return self.plan.schedule.validates_once and is_searched and is_scored_alike


def _own_point(method: Method) -> dict[str, float]:
    """Return the inference weights that the method has before any search."""
    return {name: getattr(method, name) for name in method.inference_grid}
