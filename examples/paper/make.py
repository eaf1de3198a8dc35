"""Makes the paper's results: the search, the baselines, the ablation and both tables.

It is safe to repeat: finished trials and runs are not done again.
"""

import argparse
import logging
import shutil
from pathlib import Path

import czsl_bench

HERE = Path(__file__).resolve().parent


def make(args: argparse.Namespace) -> None:
    results = args.out / "results"
    shared = {"datasets": args.datasets, "backbone": args.backbone, "seeds": args.seeds}
    shared |= {"data_root": args.data_root, "out": results}

    search = czsl_bench.tune(
        HERE / "search.yaml", trials=args.trials, overrides=args.overrides, **shared
    )
    czsl_bench.run(["clip", "troika"], overrides=args.overrides, **shared)
    best = [f"{key}={value}" for key, value in search.best.items()]
    czsl_bench.study(HERE / "ablation.yaml", overrides=[*args.overrides, *best], **shared)

    for table in ("main-table", "ablation-table"):
        output = args.out / f"{table}.tex"
        czsl_bench.leaderboard(results, table=HERE / f"{table}.yaml", output=output)
    shutil.copy(HERE / "paper.tex", args.out)


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--datasets", default="demo", help="one name or folder; default: demo")
    parser.add_argument("--data-root")
    parser.add_argument("--backbone", help="default: the dataset's")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--trials", type=int, help="default: as in search.yaml")
    parser.add_argument("--out", type=Path, default="paper", help="default: paper")
    make(parser.parse_intermixed_args(words))


if __name__ == "__main__":
    logging.getLogger("czsl_bench").addHandler(logging.StreamHandler())
    logging.getLogger("czsl_bench").setLevel(logging.INFO)
    main()
