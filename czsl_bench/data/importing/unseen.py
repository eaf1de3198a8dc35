"""Chooses attributes and objects that training will never show."""

import random
import re
from collections.abc import Iterable, Mapping, Set

from czsl_bench.config import listed
from czsl_bench.data.pair_lists import Pair
from czsl_bench.data.spelling import label_key
from czsl_bench.errors import ConfigError, DataError, did_you_mean

Wanted = float | str | Iterable[str] | None  # a share of the names, or the names themselves
Unseen = tuple[set[str], set[str]]  # attributes and objects
PairsBySplit = Mapping[str, Set[Pair]]

_FLAGS = ("--unseen-attrs", "--unseen-objs")
_DRAWS = 200


def choose_unseen(pairs: PairsBySplit, attrs: Wanted, objs: Wanted, seed: int) -> Unseen:
    """Return the names to keep out of training. A share is drawn from those that test shows.

    Of several draws, the first that spoils least is taken.
    """
    rng = random.Random(seed)
    draws = [(_choose(pairs, 0, attrs, rng), _choose(pairs, 1, objs, rng)) for _ in range(_DRAWS)]
    usable = [unseen for unseen in draws if _keeps_seen_images(pairs, unseen)]
    if not usable:
        raise DataError(
            "Without the photos of these attributes and objects in training, validation or test "
            f"has no seen pair left. Give {' and '.join(_FLAGS)} fewer names."
        )
    return min(usable, key=lambda unseen: _side_effects(pairs, unseen))


def is_unseen(pair: Pair, unseen: Unseen) -> bool:
    return pair[0] in unseen[0] or pair[1] in unseen[1]


def _choose(pairs: PairsBySplit, side: int, wanted: Wanted, rng: random.Random) -> set[str]:
    """`side` is 0 for attributes and 1 for objects."""
    if not wanted:
        return set()
    tested = sorted({pair[side] for pair in pairs["test"]})
    if isinstance(wanted, int | float) or re.fullmatch(r"\d*\.\d+", str(wanted)):
        share = float(str(wanted))
        count = max(round(share * len({pair[side] for own in pairs.values() for pair in own})), 1)
        if share <= 0 or count >= len(tested):
            raise ConfigError(
                f"{_FLAGS[side]} is {wanted}. Give a share such as 0.25, which is above 0 and "
                f"leaves some of the {len(tested)} names that the test photos show."
            )
        return set(rng.sample(tested, count))
    by_key = {label_key(name): name for name in tested}
    names = listed(_FLAGS[side].removeprefix("--"), wanted)
    for name in names:
        if label_key(name) not in by_key:
            raise ConfigError(
                f"{_FLAGS[side]} names {name!r}, which no test photo shows."
                f"{did_you_mean(name, tested)} Give names, or a share such as 0.25."
            )
    return {by_key[label_key(name)] for name in names}


def _seen_pairs(pairs: PairsBySplit, unseen: Unseen) -> set[Pair]:
    return {pair for pair in pairs["train"] if not is_unseen(pair, unseen)}


def _keeps_seen_images(pairs: PairsBySplit, unseen: Unseen) -> bool:
    seen = _seen_pairs(pairs, unseen)
    return bool(seen & pairs["val"] and seen & pairs["test"])


def _side_effects(pairs: PairsBySplit, unseen: Unseen) -> tuple[int, bool]:
    """Count the other names that training loses. Say if test loses its new pairs of seen names."""
    seen, lost = _seen_pairs(pairs, unseen), 0
    for side in (0, 1):
        before, after = ({pair[side] for pair in own} for own in (pairs["train"], seen))
        lost += len(before - after - unseen[side])
    return lost, all(is_unseen(pair, unseen) for pair in pairs["test"] - seen)
