"""Properties of the split that an import cuts."""

import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from czsl_bench.data.importing.splitting import cut_split
from czsl_bench.errors import DataError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
seeds = st.integers(0, 1000)
CORNER = list(itertools.product("abc", "uvw"))
any_pair = st.tuples(st.sampled_from("abcdef"), st.sampled_from("uvwxyz"))


@st.composite
def catalogues(draw):
    """The pair of each photo. A full corner of the grid means that a split exists."""
    shown = sorted({*CORNER, *draw(st.lists(any_pair, max_size=20))})
    return [pair for pair in shown for _ in range(draw(st.integers(4, 12)))]


def alone(pairs):
    return [[photo] for photo in range(len(pairs))]


def pairs_by_split(pairs, splits):
    placed = list(zip(pairs, splits, strict=True))
    return [{pair for pair, split in placed if split == name} for name in ("train", "val", "test")]


def assert_sound(pairs, ties, splits):
    train, val, test = pairs_by_split(pairs, splits)
    assert {name for pair in train for name in pair} == {name for pair in pairs for name in pair}
    assert val & train and val - train and test & train and test - train
    placed = {(tie, s) for own, s in zip(ties, splits, strict=True) for tie in own if s}
    assert len(placed) == len(dict(placed)), "a tie is in two splits"


@seeded
@given(catalogues(), st.integers(1, 2), seeds)
def test_groups_within_pairs_lose_no_photo(pairs, group_size, seed):
    ties = [[(pair, photo // group_size)] for photo, pair in enumerate(pairs)]
    splits = cut_split(pairs, ties, seed)
    assert_sound(pairs, ties, splits)
    train, val, test = pairs_by_split(pairs, splits)
    assert None not in splits and val & test <= train
    assert cut_split(pairs, ties, seed) == splits


@seeded
@given(catalogues(), seeds)
def test_groups_across_pairs_stay_together(pairs, seed):
    rng = random.Random(seed)
    ties = [[rng.randrange(8)] for _ in pairs]
    assert_sound(pairs, ties, cut_split(pairs, ties, seed))


@seeded
@given(st.lists(st.tuples(any_pair, st.sets(st.integers(0, 99), max_size=2)), min_size=1), seeds)
def test_any_photos_give_a_sound_split_or_a_message(photos, seed):
    photos = [*photos, *((pair, set()) for pair in CORNER[: seed % 10] * 3)]
    pairs, ties = zip(*photos, strict=True)
    try:
        splits = cut_split(pairs, ties, seed)
    except DataError as error:
        assert "Can't cut" in str(error)
    else:
        assert_sound(pairs, ties, splits)


@seeded
@given(catalogues(), st.sampled_from([0.5, 0.65]), seeds)
def test_training_gets_the_share_that_was_asked(pairs, share, seed):
    splits = cut_split(pairs, alone(pairs), seed, share)
    assert splits.count("train") / len(pairs) == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize("seed", range(8))
def test_a_long_tailed_catalogue_keeps_its_shares(seed):
    grid = list(itertools.product("abcdefghij", "qrstuvwxyz"))
    random.Random(0).shuffle(grid)
    pairs = [pair for rank, pair in enumerate(grid, 1) for _ in range(1 + int(900 / rank**1.3))]
    splits = cut_split(pairs, alone(pairs), seed)
    shares = [splits.count(split) / len(pairs) for split in ("train", "val", "test")]
    assert shares == pytest.approx([0.65, 0.15, 0.2], abs=0.03)


@pytest.mark.parametrize("photos", [2, 3, 9])
def test_two_attributes_by_two_objects_can_be_cut(photos):
    pairs = list(itertools.product("ab", "uv")) * photos
    assert_sound(pairs, alone(pairs), cut_split(pairs, alone(pairs), 0))


def test_a_set_with_no_compositional_split_is_refused():
    pairs = [("red", "car"), ("old", "cat")] * 9
    with pytest.raises(DataError, match="Can't cut"):
        cut_split(pairs, alone(pairs), 0)
