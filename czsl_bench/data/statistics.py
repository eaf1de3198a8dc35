"""A dataset's counts, and what is odd about its split. No image is decoded here."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tabulate import tabulate
from torch import Tensor

from czsl_bench.data.layout import SPLITS, Dataset, Split
from czsl_bench.data.pair_lists import Pair
from czsl_bench.data.spelling import tidy
from czsl_bench.errors import some_of
from czsl_bench.hooks import DatasetSpec
from czsl_bench.runtime.files import hash_json

_OLDER_CGQA = (453, 870)
_LONG_NAME = 100  # bytes, which may be more tokens than a text tower reads
_APART = "Its results are ranked apart."


def summarise(dataset: Dataset) -> dict[str, Any]:
    """Return the figures by which papers describe a dataset."""
    seen = _named(dataset, dataset.train.pairs)
    listed = {split.name: _named(dataset, split.pairs) for split in dataset.splits}
    return {
        "name": dataset.name,
        "folder": str(dataset.folder),
        "attrs": len(dataset.attrs),
        "objs": len(dataset.objs),
        "seen_pairs": len(seen),
        "pairs": {s: {"seen": len(p & seen), "unseen": len(p - seen)} for s, p in listed.items()},
        "images": {split.name: len(split) for split in dataset.splits},
        "split_hash": dataset.split_hash,
    }


def as_table(summary: Mapping[str, Any]) -> str:
    """Lay a summary out like Table 4 of the DCDA paper."""
    pairs, images = summary["pairs"], summary["images"]
    columns = {
        "dataset": summary["name"],
        "attrs / objs": f"{summary['attrs']:,} / {summary['objs']:,}",
        "train\nseen": f"{summary['seen_pairs']:,}",
        "train\nimages": f"{images['train']:,}",
    }
    for split in SPLITS[1:]:
        columns[f"{split}\nseen / unseen"] = "{seen:,} / {unseen:,}".format(**pairs[split])
        columns[f"{split}\nimages"] = f"{images[split]:,}"
    return tabulate([list(columns.values())], list(columns), disable_numparse=True)


def pairs_hash(dataset: Dataset) -> str:
    """Identify the three pair lists, in whatever order."""
    return hash_json([sorted(_named(dataset, split.pairs)) for split in dataset.splits])


def oddities(dataset: Dataset) -> Iterator[str]:
    """Yield a warning for each thing that is allowed but may not be meant."""
    if absent := dataset.absent_lists:
        names = " or ".join(path.name for path in absent)
        yield f"{absent[0].parent} has no {names}, so those pairs are derived from the records."
    seen = _named(dataset, dataset.train.pairs)
    for split in dataset.splits:
        listed, shown = _named(dataset, split.pairs), _shown(dataset, split)
        if empty := listed - shown:
            yield f"Pairs in {split.name}_pairs.txt with no {split.name} image: {_some(empty)}."
        if unlisted := shown - listed - seen:
            yield (
                f"Pairs of {split.name} images that {split.name}_pairs.txt lacks, so that the "
                f"closed world can't predict them: {_some(unlisted)}."
            )
    yield from unscorable(dataset)
    trained = _shown(dataset, dataset.train)
    if never := sorted(set(dataset.attrs) - {attr for attr, _ in trained}):
        yield f"Attributes never seen in training: {some_of(never)}."
    if never := sorted(set(dataset.objs) - {obj for _, obj in trained}):
        yield f"Objects never seen in training: {some_of(never)}."
    if long := [name for name in dataset.attrs + dataset.objs if len(name.encode()) > _LONG_NAME]:
        yield (
            "Names that may be too long for a text tower, which reads 77 tokens (CLIP) or 64 "
            f"(SigLIP) of a prompt: {some_of([f'{name:.80}…' for name in long])}."
        )
    if repeated := list(_repeated_records(dataset)):
        yield f"Repeated records, which count each time ({len(repeated):,}): {some_of(repeated)}."
    if skipped := _skipped_records(dataset):
        yield f"Skipped records, whose pair is in no list ({len(skipped):,}): {some_of(skipped)}."


def _repeated_records(dataset: Dataset) -> Iterator[str]:
    for split in dataset.splits:
        for rows in split.rows_by_pair.values():
            counts = Counter(split.images[row] for row in rows)
            yield from (f"{image} in {split.name}" for image, n in counts.items() if n > 1)


def _skipped_records(dataset: Dataset) -> list[str]:
    """Name each record, and the listed pair that differs from its own only in spelling."""
    listed = [pair for split in dataset.splits for pair in _named(dataset, split.pairs)]
    spellings = {tidy(" ".join(pair)): " ".join(pair) for pair in sorted(listed)}
    named = []
    for record in dataset.skipped_records:
        label = " ".join(record.pair)
        hint = f" (the lists have {spellings[tidy(label)]!r})" if tidy(label) in spellings else ""
        named.append(f"record {record.number}, {record.image}, labelled {label!r}{hint}")
    return named


def unscorable(dataset: Dataset) -> Iterator[str]:
    """Say which of validation and test has no seen/unseen curve."""
    seen = _named(dataset, dataset.train.pairs)
    for split in (dataset.val, dataset.test):
        shown = _shown(dataset, split)
        for kind, pairs in (("seen", shown & seen), ("unseen", shown - seen)):
            if not pairs:
                yield f"The {split.name} split has no {kind} images, so it can't be scored."


def departures(
    dataset: Dataset, standard: DatasetSpec | None, cards: Iterable[DatasetSpec] = ()
) -> Iterator[str]:
    """Yield a warning if this is not the split that its name suggests."""
    same_split = [spec for spec in cards if spec.card.get("split_hash") == dataset.split_hash]
    if known_copy := _known_copy(dataset, same_split):
        yield known_copy
    elif (len(dataset.attrs), len(dataset.objs)) == _OLDER_CGQA:
        yield (
            "This is the older 453 × 870 C-GQA, not the standard 413 × 674 revision, and figures "
            f"on the two can't be compared. {_APART}"
        )
    elif standard and same_split and standard not in same_split:
        yield f"This is not the standard {standard.name} split, but {same_split[0].name}. {_APART}"
    elif standard and (differences := list(_differences(dataset, standard.card))):
        yield f"This is not the standard {standard.name} split: {some_of(differences)}. {_APART}"


def _known_copy(dataset: Dataset, cards: Iterable[DatasetSpec]) -> str | None:
    """Describe the images, if a card lists them as a copy that differs from its own."""
    for spec in cards:
        if phrase := spec.card.get("known_copies", {}).get(_content_hash(dataset)):
            return (
                f"This copy of {spec.name} holds {phrase}. {_APART} "
                f"The source of the standard one: {spec.card.get('source', 'not stated')}."
            )
    return None


def _content_hash(dataset: Dataset) -> str | None:
    """A dataset that lacks an image has none."""
    is_whole = all(None not in split.found_hashes for split in dataset.splits)
    return dataset.content_hash if is_whole else None


def _differences(dataset: Dataset, card: Mapping[str, Any]) -> Iterator[str]:
    summary, counts = summarise(dataset), card.get("counts", {})
    compared = [(key, summary[key], counts.get(key)) for key in ("attrs", "objs")]
    for split in SPLITS:
        expected = counts.get(split, {})
        for kind, found in summary["pairs"][split].items():
            compared.append((f"{kind} {split} pairs", found, expected.get(f"{kind}_pairs")))
        compared.append((f"{split} images", summary["images"][split], expected.get("images")))
    for what, found, stated in compared:
        if stated not in (None, found):
            yield f"{found:,} {what}, not {stated:,}"
    if card.get("pairs_hash") not in (None, pairs_hash(dataset)):
        yield "its pair lists are not those on the card"
    if card.get("split_hash") not in (None, dataset.split_hash):
        yield f"its split hash is {dataset.split_hash}, not {card['split_hash']}"
    if "content_hash" in card and _content_hash(dataset) not in (None, card["content_hash"]):
        yield f"its images hash to {dataset.content_hash}, not {card['content_hash']}"


def _named(dataset: Dataset, pairs: Tensor) -> set[Pair]:
    return {(dataset.attrs[attr], dataset.objs[obj]) for attr, obj in pairs.tolist()}


def _shown(dataset: Dataset, split: Split) -> set[Pair]:
    return {(dataset.attrs[attr], dataset.objs[obj]) for attr, obj in split.rows_by_pair}


def _some(pairs: Iterable[Pair]) -> str:
    return some_of([" ".join(pair) for pair in sorted(pairs)])
