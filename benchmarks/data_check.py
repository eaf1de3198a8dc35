"""Time `data check` on real pair lists, at a tenth of the real record counts and in full.

    python benchmarks/data_check.py SPLITS OUT [--train]

SPLITS holds NAME/compositional-split-natural/ for each benchmark. The images are 8-pixel noise.
"""

import argparse
import itertools
import shutil
import time
from pathlib import Path

import numpy as np
from PIL import Image

import czsl_bench
from czsl_bench.data.layout import PAIR_LISTS, SPLITS, write_layout
from czsl_bench.data.statistics import as_table
from czsl_bench.registry import Registry


def build(name: str, lists: Path, folder: Path) -> Path:
    """Write the dataset, and beside it one with every tenth record, which is returned."""
    counts, rng = Registry().get("datasets", name).spec.card["counts"], np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    records = []
    for split in SPLITS:
        pairs = itertools.cycle((lists / f"{split}_pairs.txt").read_text().splitlines())
        for i in range(counts[split]["images"]):
            attr, obj = next(pairs).split()
            records.append({"image": f"{split}{i}.png", "attr": attr, "obj": obj, "set": split})
            noise = Image.fromarray(rng.integers(0, 256, (8, 8, 3), dtype="uint8"))
            noise.save(folder / "images" / records[-1]["image"])
    write_layout(folder, records)
    tenth = folder.with_name(f"{name}-tenth")
    write_layout(tenth, records[::10])
    shutil.copytree(folder / PAIR_LISTS, tenth / PAIR_LISTS, dirs_exist_ok=True)
    (tenth / "images").symlink_to((folder / "images").resolve())
    return tenth


def timed_check(folder: Path) -> tuple[dict, float]:
    start = time.process_time()
    return czsl_bench.check_dataset(folder), time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("splits", type=Path)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--train", action="store_true", help="also run csp on a tiny backbone")
    args = parser.parse_args()
    for name in ("ut-zappos", "mit-states", "cgqa"):
        tenth = build(name, args.splits / name / PAIR_LISTS, args.out / name)
        (_, small), (report, full) = timed_check(tenth), timed_check(args.out / name)
        print(as_table(report), *report["errors"], *report["warnings"], sep="\n")
        print(f"CPU: a tenth {small:.2f} s, all {full:.2f} s, ratio {full / small:.1f}", flush=True)
        if args.train:
            start = time.process_time()
            settings = {"train.epochs": 1, "train.batch_size": 4096, "eval.feasibility": "backbone"}
            [record] = czsl_bench.run(
                "csp",
                args.out / name,
                backbone="tiny-clip",
                out=args.out / "results",
                overrides=settings | {"precision": "float32"},
            )
            spent = time.process_time() - start
            print(f"csp scored {' and '.join(record['worlds'])}: {spent:.0f} s\n", flush=True)


if __name__ == "__main__":
    main()
