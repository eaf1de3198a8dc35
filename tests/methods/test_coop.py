import pytest
import torch
from building import Built

from czsl_bench.config import TrainConfig
from czsl_bench.training.step import Optimiser


def test_only_the_prefix_trains_and_it_moves_unseen_pairs(tiny, toy_folder):
    built = Built("coop", tiny, toy_folder)
    method, unseen = built.method, torch.tensor([[0, 3]])
    assert unseen[0].tolist() not in method.seen_pairs.tolist()
    trained = sum(p.numel() for p in method.parameters() if p.requires_grad)
    assert trained == 3 * built.backbone.text.width
    before = method.prepare(unseen)
    Optimiser(method.train(), TrainConfig(lr=1e-2)).step([built.batch()])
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


def test_training_passes_agree(tiny, toy_folder):
    built = Built("coop", tiny, toy_folder)
    method, batch = built.method.train(), built.batch()
    assert method(batch).item() == pytest.approx(method(batch).item(), abs=0)
