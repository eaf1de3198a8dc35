"""Cuts a compositional split: some pairs are held out whole, and the rest share their photos."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from scipy.cluster.hierarchy import DisjointSet

from czsl_bench.data.pair_lists import Pair
from czsl_bench.errors import DataError, some_of

TRAIN_SHARE = 0.65  # of the photos
_HELD_OUT = {"val": 3 / 7, "test": 4 / 7}  # of the photos that training does not get
_CLOSE_ENOUGH = 0.02  # to the training share, to stop trying other cuts
_TRIES = 20


def cut_split(
    pairs: Sequence[Pair],
    ties: Sequence[Iterable[Hashable]],
    seed: int,
    train_share: float = TRAIN_SHARE,
) -> list[str | None]:
    """Return the split of each photo, given its pair. Photos that share a tie stay together.

    Of several random cuts, the one whose training share is nearest to `train_share` is taken.
    Where groups span so many pairs that none can be held out whole, the photos that would show
    an unseen pair in another split are left out, as None.
    """
    groups, rng = _groups(ties), random.Random(seed)

    def cuts(leave_out: bool) -> Iterator[_Cut]:
        for _ in range(_TRIES):
            cut = _Cut(pairs, groups, rng, train_share, leave_out)
            if cut.is_compositional():
                yield cut
                if cut.distance() <= _CLOSE_ENOUGH:
                    return

    best = min(cuts(leave_out=False), key=_Cut.distance, default=None)
    if best is None and any(len({pairs[i] for i in group}) > 1 for group in groups):
        best = min(cuts(leave_out=True), key=_Cut.distance, default=None)
    if best is not None:
        return best.splits
    named = some_of([" ".join(pair) for pair in sorted(set(pairs))])
    raise DataError(
        f"Can't cut a compositional split from {len(pairs):,} photos of {len(set(pairs)):,} pairs "
        f"({named}) in {len(groups):,} groups. It needs two pairs whose attribute and object also "
        "occur in the remaining pairs, and remaining pairs with several photos that are neither "
        "copies nor of one group. Add pairs or photos, make the groups smaller, or give a split "
        "column."
    )


def _groups(ties: Sequence[Iterable[Hashable]]) -> list[list[int]]:
    """Return the sets of photos that are joined by ties, directly or through other photos."""
    first_with: dict[Hashable, int] = {}
    groups = DisjointSet(range(len(ties)))
    for photo, own in enumerate(ties):
        for tie in own:
            groups.merge(photo, first_with.setdefault(tie, photo))
    return sorted(map(sorted, groups.subsets()))


class _Cut:
    """One random cut. A photo starts in training, and leaves only if its primitives stay seen."""

    def __init__(
        self,
        pairs: Sequence[Pair],
        groups: list[list[int]],
        rng: random.Random,
        train_share: float,
        leave_out: bool,
    ) -> None:
        self.pairs, self.groups, self.rng = pairs, groups, rng
        self.train_share, self.leave_out = train_share, leave_out
        self.shares = {split: part * (1 - train_share) for split, part in _HELD_OUT.items()}
        self.splits: list[str | None] = ["train"] * len(pairs)
        self.in_training = self._primitives(range(len(pairs)))
        self.groups_of: dict[Pair, list[list[int]]] = defaultdict(list)
        for group in groups:
            for pair in {pairs[i] for i in group}:
                self.groups_of[pair].append(group)

        if leave_out:
            self._share_seen_pairs()
            self._hold_out_pairs()
        else:
            self._hold_out_pairs()
            self._share_seen_pairs()

    def distance(self) -> float:
        """Return how far training's share of the photos is from the one that was asked."""
        kept = len(self.splits) - self.splits.count(None)
        return abs(self.splits.count("train") / kept - self.train_share)

    def is_compositional(self) -> bool:
        shown = defaultdict(set)
        for pair, split in zip(self.pairs, self.splits, strict=True):
            shown[split].add(pair)
        return all(shown[s] & shown["train"] and shown[s] - shown["train"] for s in _HELD_OUT)

    def _hold_out_pairs(self) -> None:
        """Fill about half of validation and of test with unseen pairs, taken in random order.

        Each split takes at least one pair, and at most its share of the pairs, so that a long tail
        of rare pairs is not all unseen.
        """
        order = sorted(self.groups_of)
        self.rng.shuffle(order)
        sizes = {pair: len(self._photos_with(pair)) for pair in order}
        room = {split: share * len(self.pairs) / 2 for split, share in self.shares.items()}
        wanted = {split: share * len(order) for split, share in self.shares.items()}
        taken = dict.fromkeys(self.shares, 0)
        for pair in order:
            # A pair fits a split if it leaves that nearer to its number of unseen photos.
            fitting = [s for s in room if taken[s] < wanted[s] and sizes[pair] < 2 * room[s]]
            split = max(fitting, key=room.__getitem__, default=None)
            if split and self._make_unseen(pair, split):
                room[split] -= sizes[pair]
                taken[split] += 1
        for split in [split for split in taken if not taken[split]]:
            for pair in sorted(order, key=sizes.__getitem__):
                if self._make_unseen(pair, split):
                    break

    def _photos_with(self, pair: Pair) -> list[int]:
        """Return the photos that holding out a pair affects."""
        photos = [i for group in self.groups_of[pair] for i in group]
        return [i for i in photos if self.pairs[i] == pair] if self.leave_out else photos

    def _make_unseen(self, pair: Pair, split: str) -> bool:
        """Move a pair's groups to `split` or, with `leave_out`, drop its photos from the others."""
        photos = self._photos_with(pair)
        if self.leave_out:
            elsewhere = [i for i in photos if self.splits[i] != split]
            return len(elsewhere) < len(photos) and self._move(elsewhere, None)
        of_other_pairs = sum(self.pairs[i] != pair for i in photos)
        is_free = all(self.splits[i] in ("train", split) for i in photos)
        return is_free and of_other_pairs <= len(self.pairs) // 4 and self._move(photos, split)

    def _share_seen_pairs(self) -> None:
        """Fill validation and test up with groups from training, evenly over the seen pairs."""
        groups = [group for group in self.groups if self.splits[group[0]] == "train"]
        self.rng.shuffle(groups)
        groups.sort(key=lambda group: self.pairs[group[0]])
        totals = Counter(self.pairs[i] for group in groups for i in group)
        rates = {}
        for split, share in self.shares.items():
            size = share * len(self.pairs)
            # Even a split that its unseen pairs have filled needs seen photos.
            rates[split] = max(size - self.splits.count(split), size / 4) / totals.total()

        left, owed = totals.copy(), dict.fromkeys(rates, 0.0)
        for group in groups:
            owed = {split: owed[split] + rate * len(group) for split, rate in rates.items()}
            split, taken = max(owed, key=owed.__getitem__), Counter(self.pairs[i] for i in group)
            # A pair that only this group shows may go with it; any other keeps a third at least.
            shared = [pair for pair in taken if totals[pair] > taken[pair]]
            spare = shared and all(3 * (left[p] - taken[p]) >= totals[p] for p in shared)
            if owed[split] > 0 and spare and self._move(group, split):
                owed[split] -= len(group)
                left.subtract(taken)

    def _move(self, photos: Sequence[int], split: str | None) -> bool:
        leaving = self._primitives(i for i in photos if self.splits[i] == "train")
        if any(self.in_training[primitive] <= count for primitive, count in leaving.items()):
            return False
        self.in_training.subtract(leaving)
        for i in photos:
            self.splits[i] = split
        return True

    def _primitives(self, photos: Iterable[int]) -> Counter[tuple[int, str]]:
        return Counter(primitive for i in photos for primitive in enumerate(self.pairs[i]))
