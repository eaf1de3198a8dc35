import torch
from building import Built
from torch.nn import functional as F

from czsl_bench.config import TrainConfig
from czsl_bench.training.step import Optimiser


def test_only_the_prefix_trains_and_it_moves_unseen_pairs(tiny, toy_folder):
    built = Built("coop", tiny, toy_folder)
    method, unseen = built.method, torch.tensor([[0, 3]])
    assert unseen[0].tolist() not in method.seen_pairs.tolist()
    trained = sum(p.numel() for p in method.parameters() if p.requires_grad)
    assert trained == 3 * built.backbone.text.width
    before, context = method.prepare(unseen), method.context.clone()
    Optimiser(method.train(), TrainConfig(lr=1e-2)).step([built.batch()])
    # Adam's first step moves each weight by the learning rate.
    moved = (method.context - context).abs()
    torch.testing.assert_close(moved, torch.full_like(context, 1e-2), atol=1e-4, rtol=0)
    assert (method.prepare(unseen) - before).abs().max() > 1e-3


def test_untrained_it_is_zero_shot_on_single_token_names_alone(tiny, toy_folder):
    coop, clip = (Built(name, tiny, toy_folder) for name in ("coop", "clip"))
    attr_idx, obj_idx = coop.dataset.world_pairs("open").unbind(dim=1)
    task = coop.task
    long = (attr_idx == task.attrs.index("Faux.Leather")) | (
        obj_idx == task.objs.index("traffic_light")
    )
    gaps = (coop.scores() - clip.scores()).abs().amax(dim=0)
    assert gaps[~long].max() < 1e-4
    assert gaps[long].min() > 1e-3


def test_untrained_it_is_untrained_csp_on_all_names(tiny, toy_folder):
    coop, csp = (Built(name, tiny, toy_folder) for name in ("coop", "csp"))
    torch.testing.assert_close(coop.scores(), csp.scores())


def test_the_training_loss_is_the_cross_entropy_of_the_scores_without_dropout(tiny, toy_folder):
    built = Built("coop", tiny, toy_folder)
    batch = built.batch()
    expected = F.cross_entropy(built.scores(batch.images, built.task.seen_pairs), batch.seen_idx)
    torch.testing.assert_close(built.method.train()(batch), expected)
