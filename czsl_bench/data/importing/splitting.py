"""Cuts a compositional split: some pairs are held out whole, and the rest share their photos."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from czsl_bench.data.statistics import some_of
from czsl_bench.errors import DataError

Pair = tuple[str, str]

SHARES = {"val": 0.15, "test": 0.2}  # of the pairs, as unseen; and of the seen pairs' photos
_TRIES = 20


def cut_split(
    pairs: Sequence[Pair], ties: Sequence[Iterable[Hashable]], seed: int
) -> list[str | None]:
    """Return the split of each photo, given its pair. Photos that share a tie stay together.

    Where groups span so many pairs that none can be held out whole, the photos that would show
    an unseen pair in another split are left out, as None.
    """
    groups, rng = _groups(ties), random.Random(seed)
    for leave_out in (False, True)[: 1 + any(len({pairs[i] for i in g}) > 1 for g in groups)]:
        for _ in range(_TRIES):
            cut = _Cut(pairs, groups, rng)
            if leave_out:
                cut.share_seen_pairs()
            cut.hold_out_pairs(leave_out)
            if not leave_out:
                cut.share_seen_pairs()
            if cut.is_compositional():
                return cut.splits
    named = some_of([" ".join(pair) for pair in sorted(set(pairs))])
    raise DataError(
        f"Can't cut a compositional split from {len(pairs):,} photos of {len(set(pairs)):,} pairs "
        f"({named}) in {len(groups):,} groups. It needs two pairs whose attribute and object also "
        "occur in the remaining pairs, and remaining pairs with several photos that are neither "
        "copies nor of one group. Add pairs or photos, make the groups smaller, or give a split "
        "column."
    )


def _groups(ties: Sequence[Iterable[Hashable]]) -> list[list[int]]:
    """Return the connected components, by union-find."""
    parents = list(range(len(ties)))

    def root(i: int) -> int:
        while parents[i] != i:
            parents[i] = parents[parents[i]]
            i = parents[i]
        return i

    first: dict[Hashable, int] = {}
    for i, own in enumerate(ties):
        for tie in own:
            parents[root(i)] = root(first.setdefault(tie, i))
    groups = defaultdict(list)
    for i in range(len(ties)):
        groups[root(i)].append(i)
    return list(groups.values())


class _Cut:
    """Every photo starts in training, and leaves only if its primitives stay seen."""

    def __init__(self, pairs: Sequence[Pair], groups: list[list[int]], rng: random.Random) -> None:
        self.pairs, self.groups, self.rng = pairs, groups, rng
        self.splits: list[str | None] = ["train"] * len(pairs)
        self.in_training = self._primitives(range(len(pairs)))
        self.groups_of: dict[Pair, list[list[int]]] = defaultdict(list)
        for group in groups:
            for pair in {pairs[i] for i in group}:
                self.groups_of[pair].append(group)

    def hold_out_pairs(self, leave_out: bool) -> None:
        """Make pairs unseen, by moving their groups or else by leaving their other photos out."""
        totals, order = Counter(self.pairs), sorted(self.groups_of)
        wanted = {split: max(share * len(order), 1) for split, share in SHARES.items()}
        room = len(self.pairs) // 4  # for photos of other pairs that their groups take along
        self.rng.shuffle(order)
        for pair in order:
            split, groups = max(wanted, key=wanted.__getitem__), self.groups_of[pair]
            if wanted[split] < 0.5:
                return
            if leave_out:
                own = [i for group in groups for i in group if self.pairs[i] == pair]
                elsewhere = [i for i in own if self.splits[i] != split]
                wanted[split] -= len(elsewhere) < len(own) and self._move(elsewhere, None)
                continue
            along = sum(map(len, groups)) - totals[pair]
            is_free = all(self.splits[group[0]] in ("train", split) for group in groups)
            if is_free and along <= room and self._move([i for g in groups for i in g], split):
                wanted[split] -= 1
                room -= along

    def share_seen_pairs(self) -> None:
        """Deal groups out pair by pair, so that each pair gives about its share."""
        groups = [group for group in self.groups if self.splits[group[0]] == "train"]
        self.rng.shuffle(groups)
        groups.sort(key=lambda group: self.pairs[group[0]])
        totals = Counter(self.pairs[i] for group in groups for i in group)
        left, owed = totals.copy(), dict.fromkeys(SHARES, 0.0)
        for group in groups:
            owed = {split: owed[split] + share * len(group) for split, share in SHARES.items()}
            split, taken = max(owed, key=owed.__getitem__), Counter(self.pairs[i] for i in group)
            # A pair that only this group shows may go with it; any other keeps a third at least.
            shared = [pair for pair in taken if totals[pair] > taken[pair]]
            spare = shared and all(3 * (left[p] - taken[p]) >= totals[p] for p in shared)
            if owed[split] > 0 and spare and self._move(group, split):
                owed[split] -= len(group)
                left.subtract(taken)

    def is_compositional(self) -> bool:
        shown = defaultdict(set)
        for pair, split in zip(self.pairs, self.splits, strict=True):
            shown[split].add(pair)
        return all(shown[s] & shown["train"] and shown[s] - shown["train"] for s in SHARES)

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
