import pytest
import torch
from building import Built
from torch.nn import functional as F
from torch.testing import assert_close

from czsl_bench.api import DataError, read_descriptions
from czsl_bench.data.toy import ATTRS, OBJS
from czsl_bench.methods.plid.margin import margins, unit_samples

CLEAN = 'attribute,object,description\nold,cat,"Grey, slow."\nFaux.Leather,traffic_light,Odd.\n'


@pytest.fixture
def build(toy_folder):
    return lambda **settings: Built("plid", "tiny-clip", toy_folder, **settings).perturb()


@pytest.fixture
def described(build, tmp_path):
    """Build on a file with two sentences for each pair; `old_cat` replaces that pair's."""

    def call(old_cat=("A grey cat.", "It sleeps."), **settings):
        rows = [f"{a},{o},{how} {a} {o}" for a in ATTRS for o in OBJS for how in ("one", "some")]
        rows[12:14] = [f"old,cat,{sentence}" for sentence in old_cat]
        (path := tmp_path / "said.csv").write_text("\n".join(["attr,obj,description", *rows]))
        return build(descriptions=str(path), descriptions_per_pair=2, **settings)

    return call


def test_the_margin_matches_its_definition():
    torch.manual_seed(0)
    x, t, labels = torch.randn(3, 7), torch.randn(5, 7), torch.tensor([4, 0, 4])
    samples = unit_samples(t, torch.randn(5, 6, 7))
    centred = samples - samples.mean(dim=1, keepdim=True)
    spread = (centred - centred[labels][:, None]).square().sum(dim=2)  # [B, K, E]
    expected = 9 / (2 * 7) * (spread * F.normalize(x).square()[:, None]).sum(dim=2)
    got = margins(x, samples, labels, scale=3)
    assert_close(got, expected)
    assert_close(got[range(3), labels], torch.zeros(3))
    assert got.min() > -1e-6
    identical = unit_samples(t, torch.randn(5, 1, 7).expand(-1, 6, -1))
    assert_close(margins(x, identical, labels, scale=3), torch.zeros(3, 5))


def test_the_order_of_descriptions_and_of_views_changes_no_score(described):
    built = described()
    scores = built.scores()
    assert_close(built.scores(built.images()[:, [0, 2, 1]]), scores)
    assert not torch.allclose(built.scores(built.images()[:, [0, 1, 1]]), scores, atol=1e-4)
    assert_close(described(("It sleeps.", "A grey cat.")).scores(), scores)


def test_without_mixing_a_pairs_descriptions_affect_its_column_alone(described):
    changed = described(("A grey cat", "It sleeps"), mix=0).scores() - described(mix=0).scores()
    assert changed.abs().amax(dim=0).gt(1e-4).nonzero().flatten().tolist() == [6]


def test_evaluation_repeats_exactly_and_an_images_views_follow_from_its_content(build):
    built = build()
    built.method.margins = None  # evaluation must not need it
    assert torch.equal(built.scores(), built.scores())
    assert_close(built.images([3, 1]), built.images()[[3, 1]])


def test_training_draws_new_views_and_keeps_the_centre_crop(build):
    built = build()
    inputs = built.inputs(built.dataset.train, augment=True)
    one, other = inputs.batches([([0], 1), ([0], 2)])
    assert torch.equal(one[:, 0], other[:, 0])
    assert not torch.allclose(one[:, 1], other[:, 1])


def test_smoothing_goes_to_the_other_seen_pairs_of_the_attribute(build):
    built = build(smoothing=0.2)
    target = built.method.targets(built.batch([26, 0]))[0]
    assert_close(target, torch.tensor([0, 0, 0, 0, 0, 0, 0.1, 0.1, 0.8]))


def test_the_papers_options_train_the_last_block_alone_of_the_tower(build):
    built = build(tune_last_block=True, margin_by_object=True)
    reached = built.reached_by(sum(built.method.train()(built.batch()).values()))
    of_tower = [name for name in reached if name.startswith("backbone")]
    assert len(of_tower) == 12
    assert all("resblocks.7." in name for name in of_tower)


def test_the_record_names_the_source(build, described):
    assert build().method.side_information == ("descriptions: built-in templates",)
    (source,) = described(description_source="OPT-1.3B").method.side_information
    assert source.startswith("descriptions: said.csv@")
    assert source.endswith(", by OPT-1.3B")


@pytest.mark.parametrize("sentences", [(), ("Only one.",)])
def test_a_candidate_with_too_few_descriptions_is_named_before_training(described, sentences):
    with pytest.raises(DataError, match=f"has {len(sentences)} descriptions of 'old cat'"):
        described(sentences).require_runnable(["closed"])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-16"),
        b"My sentences\r\n\r\nObject;Sentence;Attribute\r\nCAT;Grey, slow.;Old \r\n;;\r\n"
        b"traffic light;Odd.;faux leather\r\ndog;Unknown.;old",
    ],
)
def test_an_untidy_file_reads_as_a_clean_one(content, tmp_path):
    (path := tmp_path / "said.csv").write_bytes(content)
    assert read_descriptions(path, ATTRS, OBJS) == {(1, 1): ["Grey, slow."], (0, 3): ["Odd."]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace('"', ""), "more cells than the 3 of the header"),
        (CLEAN.replace("description", "notes"), "no column is the description"),
        ("", "no column is the attribute"),
    ],
)
def test_an_ambiguous_file_is_refused(text, message, tmp_path):
    (path := tmp_path / "said.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        read_descriptions(path, ATTRS, OBJS)
