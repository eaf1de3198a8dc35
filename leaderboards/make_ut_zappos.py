"""Lays out the dataset `ut-zappos-rebuilt` from public copies of UT-Zappos.

    git clone --bare https://github.com/dayanamdr/autoencoder photos
    git clone --bare https://github.com/BPYap/CLRC catalogue
    git clone --bare https://github.com/Zoya-Hashmi/attr-op pairs
    python leaderboards/make_ut_zappos.py photos catalogue pairs data/ut-zappos-rebuilt

The photos are for academic, non-commercial use only (Yu and Grauman 2014). The pair lists are the
official ones, but the choice of a seen pair's held-out photos is not, so this is not the official
split.
"""

import argparse
import io
import subprocess
import sys
import tarfile
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

from scipy.io import loadmat

from czsl_bench.data.layout import read_dataset, write_layout
from czsl_bench.data.pair_lists import Pair, read_pair_list
from czsl_bench.data.paths import move_in, staging
from czsl_bench.data.split_files import PAIR_LISTS, SPLITS, pair_list
from czsl_bench.data.statistics import departures
from czsl_bench.errors import BenchError, DataError
from czsl_bench.registry import Registry
from czsl_bench.runtime.files import writing_to

NAME = "ut-zappos-rebuilt"

# Each source is a folder at a fixed commit, as COMMIT:FOLDER.
PHOTOS = "7aaa472286239f5d22ba51eb4fc63097c278aef3:ut-zap50k-images"
CATALOGUE = "d4e87a05a767455e39a7dc9a04b942ce57383987:data/UT_Zappos50K/ut-zap50k-data"
PAIRS = "0d8187cebe47a236b50bbb0246287fd626cf2379:data/ut-zap50k/compositional-split"

MATERIAL_COLUMN = 7  # of meta-data.mat
WITHOUT_SUBTYPES = ("Sandals", "Slippers")
SURPLUS_PHOTO = "8029595.574.jpg"  # in the catalogue, but not among the photos


def read_from_git(repository: Path, name: str) -> bytes:
    result = subprocess.run(["git", "-C", repository, "show", name], capture_output=True)
    if result.returncode:
        raise DataError(f"{repository} does not hold {name}. Give the clone that --help names.")
    return result.stdout


def read_pair_lists(source: Path, scratch: Path) -> dict[str, set[Pair]]:
    """Read the lists from a folder that holds them, or else from the clone of attr-op."""
    for folder in (source, source / PAIR_LISTS):
        if pair_list(folder, "train").is_file():
            return {split: read_pair_list(pair_list(folder, split)) for split in SPLITS}
    for split in SPLITS:
        path = pair_list(scratch, split)
        path.write_bytes(read_from_git(source, f"{PAIRS}/{path.name}"))
    return read_pair_lists(scratch, scratch)


def read_matlab_variable(repository: Path, file_name: str) -> Any:
    content = read_from_git(repository, f"{CATALOGUE}/{file_name}")
    variables = loadmat(io.BytesIO(content), simplify_cells=True)
    return next(value for name, value in variables.items() if not name.startswith("__"))


def read_catalogue(repository: Path) -> dict[Pair, list[str]]:
    """Return the file names of each (material, type), in the catalogue's order.

    A shoe of several materials has them all in its label, and so matches no listed pair.
    """
    paths = map(PurePosixPath, read_matlab_variable(repository, "image-path.mat"))
    materials = read_matlab_variable(repository, "meta-data.mat")[MATERIAL_COLUMN]
    photos = defaultdict(list)
    for path, material in zip(paths, materials, strict=True):
        if not isinstance(material, str) or path.name == SURPLUS_PHOTO:
            continue
        category, subtype = path.parts[:2]
        shoe_type = category if category in WITHOUT_SUBTYPES else f"{category} {subtype}"
        attr = material.replace("-", " ").replace(" ", ".")
        photos[attr, shoe_type.replace(" ", ".")].append(path.name)
    return photos


def assign_splits(
    photos: dict[Pair, list[str]], lists: dict[str, set[Pair]]
) -> list[dict[str, str]]:
    """Return the records. A seen pair that val or test lists gives that split its last fifth."""
    records = []
    for pair in sorted(set().union(*lists.values())):
        attr, obj = pair
        names = photos.get(pair, [])
        held_out = "test" if pair in lists["test"] else "val" if pair in lists["val"] else None
        if held_out is None:
            num_train = len(names)
        elif pair in lists["train"]:
            num_train = len(names) - len(names) // 5
        else:
            num_train = 0
        for position, name in enumerate(names):
            split = "train" if position < num_train else str(held_out)
            image = f"{attr}_{obj}/{name}"
            records.append({"image": image, "attr": attr, "obj": obj, "set": split})
    return records


def write_photos(repository: Path, images: list[str], folder: Path) -> None:
    """Copy each photo's bytes. It is found by name, since copies differ in their folders."""
    read_from_git(repository, PHOTOS)  # a wrong clone gets its message before the stream starts
    pending = {PurePosixPath(image).name: folder / image for image in images}
    command = ["git", "-C", str(repository), "archive", PHOTOS]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as git,
        tarfile.open(fileobj=git.stdout, mode="r|") as archive,
    ):
        for member in archive:
            target = pending.pop(PurePosixPath(member.name).name, None)
            if target is not None:
                target.parent.mkdir(exist_ok=True)
                target.write_bytes(archive.extractfile(member).read())
    if pending:
        raise DataError(
            f"{repository} lacks {len(pending):,} photos, such as {min(pending)}. Clone it again."
        )


def make_dataset(photos: Path, catalogue: Path, pairs: Path, out: Path) -> None:
    """Write the dataset aside, and move it to `out` once it is whole and matches its card."""
    if out.exists() and any(out.iterdir()):
        raise DataError(f"{out} is not empty. Choose a new folder.")
    parent = out.resolve().parent
    with staging(parent) as folder, staging(parent) as scratch, writing_to(out):
        records = assign_splits(read_catalogue(catalogue), read_pair_lists(pairs, scratch))
        (folder / "images").mkdir()
        write_layout(folder, records)
        card = Registry().get("datasets", NAME).spec
        if difference := next(departures(read_dataset(folder), card), None):
            raise DataError(f"{difference} Check that {pairs} has the official pair lists.")
        write_photos(photos, [record["image"] for record in records], folder / "images")
        dataset = read_dataset(folder)
        if difference := next(departures(dataset, card), None):
            raise DataError(f"{difference} Clone {photos} again.")
        move_in(folder, out)
    print(f"{out}: split hash {dataset.split_hash}, content hash {dataset.content_hash}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path, help="a clone of dayanamdr/autoencoder")
    parser.add_argument("catalogue", type=Path, help="a clone of BPYap/CLRC")
    parser.add_argument(
        "pairs", type=Path, help="a clone of Zoya-Hashmi/attr-op, or a folder of the official lists"
    )
    parser.add_argument("out", type=Path, help="the new dataset's folder")
    args = parser.parse_args()
    try:
        make_dataset(args.photos, args.catalogue, args.pairs, args.out)
    except BenchError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
