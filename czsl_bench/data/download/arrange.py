"""Brings unpacked archives into the standard layout. A card names the step that it needs."""

import shutil
from collections import defaultdict
from pathlib import Path

from czsl_bench.data.layout import METADATA, write_layout
from czsl_bench.data.metadata import image_path, load_records, text
from czsl_bench.errors import DataError
from czsl_bench.recipes import read_yaml
from czsl_bench.runtime.files import shipped_folder

_NUMBERS = {"1": "one", "2": "two", "3": "three"}


def mit_states(folder: Path) -> None:
    """The metadata has underscores where the names of the images' folders have spaces."""
    for pair in list((folder / "images").iterdir()):
        if pair.is_dir() and " " in pair.name:
            pair.rename(pair.with_name(pair.name.replace(" ", "_")))


def ut_zappos(folder: Path) -> None:
    """Copy each record's `_image` from the catalogue's tree into a folder for its pair."""
    catalogue, metadata = folder / "ut-zap50k-images", folder / METADATA
    # Brands' folders have dots and accents that zip tools spell differently; files have ids.
    by_name = defaultdict(list)
    for path in catalogue.rglob("*"):
        by_name[path.name].append(path)
    for number, record in enumerate(load_records(metadata), start=1):
        try:
            source = catalogue / image_path(text(record["_image"]), metadata)
            name = f"{text(record['attr'])}_{text(record['obj'])}/{source.name}"
        except (KeyError, TypeError, IndexError) as error:
            raise DataError(
                f"Record {number} of the UT-Zappos {METADATA} lacks _image, attr or obj. "
                "Give the official archive of the splits."
            ) from error
        if len(by_name[source.name]) == 1:
            source = by_name[source.name][0]
        if source.is_file():  # the check that follows names any that is missing
            target = folder / "images" / image_path(name, metadata)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    shutil.rmtree(catalogue)


def set_cards(folder: Path) -> None:
    """Pick the listed photos; those in `2-red-striped-ovals` are `striped_red two_ovals`."""
    listed = read_yaml(shipped_folder("_cards", "datasets") / "files" / "set-cards.yaml")
    records = []
    for split, cards in listed.items():
        for card, names in cards.items():
            number, colour, shading, shape = card.split("-")
            attr, obj = f"{shading}_{colour}", f"{_NUMBERS[number]}_{shape}"
            (folder / "images" / f"{attr}_{obj}").mkdir(parents=True, exist_ok=True)
            for name in names.split():
                source, image = folder / "labelled" / card / name, f"{attr}_{obj}/{name}"
                if not source.is_file():
                    raise DataError(
                        f"The archive lacks data/train-v2/labelled/{card}/{name}. "
                        "Give an archive of the whole repository at the commit on the card."
                    )
                source.rename(folder / "images" / image)
                records.append({"image": image, "attr": attr, "obj": obj, "set": split})
    shutil.rmtree(folder / "labelled")
    write_layout(folder, records)
