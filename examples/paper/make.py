"""Makes the paper's results: the search, the baselines, the studies, the tables and the figures.

It is safe to repeat: finished trials and runs are not done again.
"""

import argparse
import logging
import shutil
from pathlib import Path

import czsl_bench
from czsl_bench.api import ConfigError

HERE = Path(__file__).resolve().parent


def make(args: argparse.Namespace) -> None:
    results = args.out / "results"
    shared = {"datasets": args.datasets, "backbone": args.backbone, "recipe": args.recipe}
    shared |= {"seeds": args.seeds, "data_root": args.data_root}

    search = czsl_bench.tune(
        HERE / "search.yaml", trials=args.trials, overrides=args.overrides, out=results, **shared
    )
    baselines = czsl_bench.run(["clip", "troika"], overrides=args.overrides, out=results, **shared)
    shared["overrides"] = [*args.overrides, *(f"{k}={v}" for k, v in search.best.items())]
    czsl_bench.study(HERE / "ablation.yaml", out=results, **shared)
    # In a folder of their own, since each amount of data would get its own main table.
    curve = args.out / "low-shot.pdf"
    czsl_bench.study(HERE / "low-shot.yaml", output=curve, out=args.out / "low-shot", **shared)

    # The ablations are troika_lora too, so each experiment is named by its hash.
    names = {r["method"]: f"{r['method']}@{r['config_hash']}" for r in baselines + search.records}
    czsl_bench.profile(names.values(), output=args.out / "cost-table.tex", out=results)
    for table in ("main-table", "ablation-table"):
        output = args.out / f"{table}.tex"
        czsl_bench.leaderboard(results, table=HERE / f"{table}.yaml", output=output)
    gallery = args.out / "gallery.pdf"
    gallery.unlink(missing_ok=True)
    try:
        czsl_bench.plot("wins", [names["troika_lora"], names["troika"]], gallery, out=results)
    except ConfigError as error:  # as when both get the same images right
        logging.getLogger("czsl_bench").warning("The paper has no gallery. %s", error)
    shutil.copy(HERE / "paper.tex", args.out)


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--datasets", default="demo", help="one name or folder; default: demo")
    parser.add_argument("--data-root")
    parser.add_argument("--backbone", help="default: the dataset's")
    parser.add_argument("--recipe", help="paper, short or general; default: the dataset's")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--trials", type=int, help="default: as in search.yaml")
    parser.add_argument("--out", type=Path, default="paper", help="default: paper")
    make(parser.parse_intermixed_args(words))


if __name__ == "__main__":
    logging.getLogger("czsl_bench").addHandler(logging.StreamHandler())
    logging.getLogger("czsl_bench").setLevel(logging.INFO)
    main()
