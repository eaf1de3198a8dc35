"""Time `data check` at the benchmarks' sizes: at a tenth of their records, in full, and again.

    python benchmarks/data_check.py SPLITS OUT [--datasets NAME,…] [--train [--worlds closed]]

SPLITS holds NAME/compositional-split-natural/ for each benchmark. One that it lacks gets made-up
pair lists with the counts on its card. The images are 8-pixel noise.
"""

import argparse
import itertools
import os
import random
import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import czsl_bench
from czsl_bench.data.layout import write_layout
from czsl_bench.data.pair_lists import Pair, read_pair_list
from czsl_bench.data.split_files import PAIR_LISTS, SPLITS, pair_list
from czsl_bench.data.statistics import as_table
from czsl_bench.registry import Registry


def made_up_pairs(counts: dict[str, Any]) -> dict[str, list[Pair]]:
    """Return pair lists with these counts. Names hold spaces, and training shows each of them."""
    attrs = [f"a {i}" for i in range(counts["attrs"])]
    objs = [f"o {i}" for i in range(counts["objs"])]
    diagonal = range(max(len(attrs), len(objs)))
    covering = [(attrs[i % len(attrs)], objs[i % len(objs)]) for i in diagonal]
    others = sorted(set(itertools.product(attrs, objs)) - set(covering))
    random.Random(0).shuffle(others)
    unused = iter(covering + others)
    lists = {"train": list(itertools.islice(unused, counts["train"]["seen_pairs"]))}
    for split in ("val", "test"):
        unseen = itertools.islice(unused, counts[split]["unseen_pairs"])
        lists[split] = [*lists["train"][: counts[split]["seen_pairs"]], *unseen]
    return lists


def build(name: str, lists: Path, folder: Path) -> Path:
    """Write the dataset, and beside it one with every tenth record, which is returned."""
    counts, rng = Registry().get("datasets", name).spec.card["counts"], np.random.default_rng(0)
    if lists.is_dir():
        pairs = {split: sorted(read_pair_list(pair_list(lists, split))) for split in SPLITS}
    else:
        pairs = made_up_pairs(counts)
    (folder / "images").mkdir(parents=True)
    records = []
    for split in SPLITS:
        for i in range(counts[split]["images"]):
            attr, obj = pairs[split][i % len(pairs[split])]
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


def train_csp(folder: Path, worlds: str) -> None:
    start = time.process_time()
    overrides = {
        "train.epochs": 1,
        "train.batch_size": 4096,
        "eval.feasibility": "backbone",
        "precision": "float32",
    }
    out = folder.parent / "results"
    [record] = czsl_bench.run(
        "csp", folder, backbone="tiny-clip", worlds=worlds, out=out, overrides=overrides
    )
    topk, spent = record["config"]["eval"]["topk"], time.process_time() - start
    print(f"csp scored {' and '.join(record['worlds'])} at top-{topk}: {spent:.0f} s\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("splits", type=Path)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--datasets", default="ut-zappos,mit-states,cgqa,clothing16k,vaw-czsl")
    parser.add_argument("--train", action="store_true", help="also run csp on a tiny backbone")
    parser.add_argument("--worlds", default="closed,open", help="that csp is scored in")
    args = parser.parse_args()
    os.environ["CZSL_BENCH_CACHE"] = str(args.out / "cache")
    for name in args.datasets.split(","):
        tenth = build(name, args.splits / name / PAIR_LISTS, args.out / name)
        _, small = timed_check(tenth)
        report, full = timed_check(args.out / name)
        _, again = timed_check(args.out / name)
        print(as_table(report), *report["errors"], *report["warnings"], sep="\n")
        print(f"CPU: a tenth {small:.2f} s, all {full:.2f} s, again {again:.2f} s", flush=True)
        if args.train:
            train_csp(args.out / name, args.worlds)


if __name__ == "__main__":
    main()
