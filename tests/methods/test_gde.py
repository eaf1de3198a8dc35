from dataclasses import replace

import pytest
import torch
from building import Built
from torch.nn import functional as F

import czsl_bench
from czsl_bench.errors import ConfigError
from czsl_bench.methods.gde.method import GDE, GDEConfig, softmax_within
from czsl_bench.methods.gde.sphere import exp_map, intrinsic_mean, log_map


def cloud(count):
    return F.normalize(1 + torch.randn(count, 40, generator=torch.Generator().manual_seed(0)))


def test_the_maps_follow_a_quarter_circle_and_undo_each_other():
    mu, v = torch.eye(3)[:2]
    torch.testing.assert_close(
        log_map(mu, torch.stack([v, mu])), torch.outer(mu[:2], v) * torch.pi / 2
    )
    torch.testing.assert_close(exp_map(mu, v * torch.pi / 2), v)
    torch.testing.assert_close(exp_map(mu, torch.zeros(3)), mu)


def test_the_weighted_mean_of_the_directions_vanishes():
    v, weights = cloud(30), torch.arange(30.0)
    assert (weights @ log_map(intrinsic_mean(v, weights), v)).norm() / weights.sum() < 1e-5


def test_weights_sum_to_one_within_each_pair_at_any_temperature():
    weights = softmax_within(torch.tensor([900.0, -900, 900, 0]), torch.tensor([0, 1, 0, 0]), 3)
    assert weights.tolist() == [0.5, 1, 0.5, 0]


def test_scores_follow_the_papers_equations(toy_folder, tiny):
    built = Built("gde", tiny, toy_folder, temperature=0.02)
    task, text, batch = built.task, built.backbone.text, built.batch(range(27))
    names = [f"an image of a {task.attrs[a]} {task.objs[o]}" for a, o in task.train_labels]
    v = F.normalize(batch.images)
    logits = (v * F.normalize(text(text.pieces(names)))).sum(dim=1) / 0.02
    weights = logits.exp() if tiny == "tiny-clip" else (logits - 16.545).sigmoid()
    weights /= (batch.seen_idx[:, None] == batch.seen_idx).float() @ weights
    mu = intrinsic_mean(v, weights)

    def direction(own):
        return weights[own] @ log_map(mu, v[own]) / weights[own].sum()

    pairs = [
        exp_map(mu, direction(batch.attr_idx == a) + direction(batch.obj_idx == o))
        for a, o in built.dataset.world_pairs("open")
    ]
    torch.testing.assert_close(built.scores(), F.normalize(built.images()) @ torch.stack(pairs).T)


def refitted(built, rows):
    task = replace(built.task, train_seen_idx=built.task.train_seen_idx[rows])
    built.method = GDE(GDEConfig(), built.backbone, task)
    built.method.fit_to_images(iter([built.batch(rows)]))
    return built.scores()


def test_duplicating_one_pairs_images_changes_nothing(toy_folder):
    built = Built("gde", "tiny-clip", toy_folder)
    before, again = built.scores(), (built.task.train_seen_idx == 2).nonzero().flatten().tolist()
    torch.testing.assert_close(refitted(built, [*range(27), *again]), before)


def test_a_primitive_without_images_has_no_direction(toy_folder):
    built = Built("gde", "tiny-clip", toy_folder)
    scores = refitted(built, (built.task.train_labels[:, 0] != 1).nonzero().flatten().tolist())
    assert scores.isfinite().all()
    assert built.method.attr_directions.any(dim=2)[0].tolist() == [True, False, True, True]


def test_from_prompts_it_reads_no_image_and_centres_all_pairs(toy_folder):
    built = Built("gde", "tiny-clip", toy_folder, source="prompts")
    before = built.scores()
    built.method.fit_to_images(iter([]))
    torch.testing.assert_close(built.scores(), before)
    assert (
        built.method.attr_directions.mean(dim=1).norm() < 1e-4 < built.method.attr_directions.norm()
    )


def test_uniform_weights_need_no_text_tower(toy_folder):
    built = Built("gde", "tiny-clip", toy_folder, weights="uniform")
    built.backbone.text_tower = None
    GDE(built.config.method, built.backbone, built.task).fit_to_images(
        iter([built.batch(range(27))])
    )
    with pytest.raises(ConfigError, match="no text tower"):
        GDE(GDEConfig(), built.backbone, built.task)


def test_a_run_chooses_the_temperature_and_keeps_the_directions(toy_folder, tmp_path, monkeypatch):
    options = {"backbone": "tiny-clip", "out": tmp_path, "overrides": ["precision=float32"]}
    (record,) = czsl_bench.run("gde", toy_folder, worlds="closed", **options)
    assert record["trained_parameters"] == 0
    assert record["selection"]["closed"]["inference"].keys() == {"temperature"}
    assert record["worlds"]["closed"]["exact"]["AUC"] > 0.5

    monkeypatch.setattr(GDE, "decompose", lambda *_: pytest.fail("it fitted again"))
    (both,) = czsl_bench.run("gde", toy_folder, **options)
    assert both["worlds"]["closed"] == record["worlds"]["closed"]
    predictions = czsl_bench.predict(record["run_dir"], split="test", world="closed")
    assert sum(each["correct"] for each in predictions) > len(predictions) / 2
