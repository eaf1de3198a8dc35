from dataclasses import replace

import open_clip
import torch
from building import Built

from czsl_bench.backbones.tiny import tiny_clip_model
from czsl_bench.methods.clip import ZeroShot


def test_zero_shot_scores_are_those_of_open_clips_own_encoders(toy_folder):
    built = Built("clip", "tiny-clip", toy_folder)
    torch.manual_seed(0)
    model, pixels = tiny_clip_model().eval(), torch.randn(3, 3, 32, 32)
    attrs = ["faux leather", "old", "orange", "wet"]
    objs = ["car", "cat", "orange", "traffic light", "tree"]
    ids = open_clip.tokenize([f"a photo of {a} {o}" for a in attrs for o in objs], 24)
    cosines = model.encode_image(pixels, True) @ model.encode_text(ids, True).T
    scores = built.scores(built.backbone.image(pixels))
    torch.testing.assert_close(scores, model.logit_scale.exp() * cosines, atol=1e-4, rtol=0)


def test_zero_shot_ignores_spelling_and_heeds_word_order(toy_folder, tiny):
    built = Built("clip", tiny, toy_folder)
    task = replace(built.task, attrs=("Faux.Leather", "faux leather", "leather_faux", "wet"))
    pairs = torch.tensor([[0, 0], [1, 0], [2, 0]])
    dotted, spaced, reordered = ZeroShot(None, built.backbone, task).prepare(pairs)
    torch.testing.assert_close(dotted, spaced)
    assert (dotted - reordered).abs().max() > 1e-3


def test_untrained_csp_is_zero_shot_on_names_of_one_token(toy_folder, tiny):
    pairs = torch.tensor([[1, 0], [2, 2], [3, 4]])
    csp, clip = (Built(name, tiny, toy_folder).scores(pairs=pairs) for name in ("csp", "clip"))
    torch.testing.assert_close(csp, clip)


def test_a_csp_row_changes_exactly_the_pairs_that_hold_it(toy_folder, tiny):
    built = Built("csp", tiny, toy_folder)
    orange, before = built.task.attrs.index("orange"), built.scores()
    assert "orange" in built.task.objs
    built.method.vocabulary.data[orange] += torch.linspace(-1, 1, 32)
    changed = (built.scores() - before).abs().amax(dim=0) > 1e-5
    assert torch.equal(changed, built.dataset.world_pairs("open")[:, 0] == orange)


def test_csp_drops_out_the_table_once_for_all_pairs(toy_folder, tiny):
    method = Built("csp", tiny, toy_folder, dropout=0.5).method.train()
    pairs = torch.tensor([[1, 2], [1, 2], [3, 2]])
    torch.manual_seed(0)
    got = method.prepare(pairs)
    torch.manual_seed(0)
    method.vocabulary.data = torch.nn.functional.dropout(method.vocabulary.data, 0.5)
    torch.testing.assert_close(got, method.eval().prepare(pairs))
