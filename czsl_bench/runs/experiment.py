"""One model's course: build, fit, select on validation, and score the test split once.

A method that trains once per world takes this course for each world.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from czsl_bench.backbones.loading import load_backbone
from czsl_bench.evaluation import Evaluation
from czsl_bench.loading.inputs import Inputs
from czsl_bench.records import Audit
from czsl_bench.runs.feasibility import load_source
from czsl_bench.runs.plan import RunPlan
from czsl_bench.runs.weights import Trained, Weights
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes
from czsl_bench.training.checkpoints import ResumePoint, restore_state, trained_state
from czsl_bench.training.fitting import fit_to_images, fits
from czsl_bench.training.loop import History, Trainer
from czsl_bench.training.model import Model
from czsl_bench.training.scorer import Scorer, Setting

log = logging.getLogger("czsl_bench")

AfterEpoch = Callable[[History], None]


@dataclass(frozen=True)
class Chosen:
    """What validation chose for each world, and the scorer that the audit calls for."""

    settings: list[tuple[Setting, Evaluation]]
    scorer: Scorer
    audit: Audit


@dataclass(frozen=True)
class WorldResult:
    setting: Setting
    val: Evaluation
    test: Evaluation


def build(plan: RunPlan, worlds: Sequence[str], processes: Processes = SINGLE_PROCESS) -> Model:
    """Return the untrained model, or refuse one that could not finish its run."""
    model = new_model(plan, worlds, processes)
    model.require_runnable(worlds)
    # A method that is transductive without declaring it gets sorted training images too, so that
    # its figures don't depend on the order of the dataset's records, even through training.
    images = list(model.dataset.train.images)
    if model.trains and images != sorted(images) and model.would_mix_images():
        model = new_model(plan, worlds, processes, sort_images=True)
    _ = model.val  # cached features are found by the tower's weights, which training may change
    return model


def new_model(
    plan: RunPlan,
    worlds: Sequence[str],
    processes: Processes = SINGLE_PROCESS,
    *,
    sort_images: bool = False,
) -> Model:
    """Return the untrained model, without reading any image."""
    backbone = load_backbone(plan.config.backbone, plan.compute, plan.registry)
    source = plan.config.eval.feasibility if "open" in worlds else "none"
    feasibility, feasibility_source = load_source(source, plan.dataset, backbone)
    return Model(
        plan.method,
        plan.config,
        plan.dataset,
        backbone,
        seed=plan.seed,
        world=worlds[0],
        feasibility=feasibility,
        feasibility_source=feasibility_source,
        processes=processes,
        start=partial(plan.source.state, train=plan.config.train) if plan.source else None,
        sort_images=sort_images,
        shared_depths=plan.shared_depths,
    )


def fit(plan: RunPlan, model: Model, after_epoch: AfterEpoch) -> Trained:
    """Give the model its trained weights: stored ones if there are any, else new ones."""
    if not (model.trains or fits(model)):
        return Trained({}, History(processes=model.processes.size))
    weights = Weights(plan, model.own_world)
    found = model.processes.run_on_main(weights.find)
    if isinstance(found, Trained):
        log.info("This model is trained already, and only needs scoring.")
        if found.is_borrowed and model.processes.is_main:
            weights.keep(found)
    else:
        trainee = build(plan.base, [model.training_world], model.processes) if plan.base else model
        found = _train(trainee, weights, found, after_epoch)
    restore_state(model.method, found.state)
    return found


def _train(
    model: Model, weights: Weights, start: ResumePoint | None, after_epoch: AfterEpoch
) -> Trained:
    def report(history: History) -> None:
        after_epoch(history)
        if model.processes.is_main:
            weights.keep_epochs(history)

    if start is None:
        fit_to_images(model)
    history, earlier_seconds = History(processes=model.processes.size), 0.0
    if model.trains:
        trainer = Trainer(
            model, partial(validate, model), start=start, save=weights.save, after_epoch=report
        )
        earlier_seconds = trainer.history.seconds
        history = trainer.fit()
    trained = Trained(trained_state(model.method), history, earlier_seconds)
    if model.processes.is_main:
        weights.keep(trained)
    return trained


def validate(model: Model) -> dict[str, float]:
    """Return the figures by which an epoch is selected. Label order selects nothing."""
    world, criterion = model.training_world, model.config.train.select
    scorer, _ = model.audited_scorer([world], order="shuffled")
    (result,) = scorer.evaluate(model.val, [scorer.setting(world)])
    figures = {"val_auc": result.metrics["standard"]["AUC"]}
    if criterion == "h":
        figures["val_h"] = result.metrics["standard"]["H"]
    if criterion == "loss":
        figures["val_loss"] = scorer.cross_entropy(model.val, world)
    return figures


def select(model: Model, worlds: Sequence[str]) -> Chosen:
    """Audit the trained model, and choose each world's inference weights and thresholds."""
    scorer, audit = model.audited_scorer(worlds)
    if scorer.transductive and not scorer.declared:
        log.warning(
            "The method is transductive: an image's scores change %s. It is scored in a fixed "
            "shuffle, in batches of 128, and ranked apart. If this is meant, declare "
            "Needs(transductive=True). If not, `czsl-bench check` names the likely cause.",
            audit.finding,
        )
    return Chosen(scorer.select_settings(model.val, worlds), scorer, audit)


def score_test(chosen: Chosen, test: Inputs) -> list[WorldResult]:
    results = chosen.scorer.evaluate(test, [setting for setting, _ in chosen.settings])
    return [WorldResult(*each, own) for each, own in zip(chosen.settings, results, strict=True)]
