"""Remakes the committed records, and the tables and plot that are made of them.

python leaderboards/remake.py [--data-root DIR] [--out DIR] [--methods A,B]
"""

import argparse
import contextlib
import logging
import shutil
from pathlib import Path

import czsl_bench

HERE = Path(__file__).resolve().parent
DATASET = "set-cards"
RECORDS = HERE / "records" / DATASET
ABLATIONS = HERE / "ablations"
METHODS = (
    "clip",
    "coop",
    "csp",
    "hpl",
    "gipcol",
    "dfsp_t2i",
    "dfsp_i2t",
    "dfsp_bif",
    "troika",
    "caila",
    "dcda_rd",
    "dcda_prg",
    "dcda_prg_n",
    "cge",
    "compcos",
    "ade",
)
SEEDS = {"csp": (0, 1, 2), "dcda_prg": (0, 1, 2)}
PLOTTED = ("dfsp_t2i", "troika", "dcda_prg", "csp", "clip")


def remake(methods: list[str], data_root: str | None, out: str) -> None:
    czsl_bench.download_dataset(DATASET, data_root=data_root)
    places = {"datasets": DATASET, "data_root": data_root, "out": out}
    for method in methods:
        for record in czsl_bench.run(method, seeds=SEEDS.get(method, 0), **places):
            _keep(record["run_dir"], RECORDS / f"{method}-seed{record['seed']}.json")
    if "dcda_prg" in methods:
        study = czsl_bench.study("dcda-table2", output=ABLATIONS / "README.md", **places)
        for record in study.records:
            changes = [key.partition(".") for key in record["recipe"]["changes"]]
            off = [key for section, _, key in changes if section == "method"]
            if off:  # the full model is among the leaderboard's records
                _keep(record["run_dir"], ABLATIONS / f"no-{'-'.join(off)}.json")
    plotted = [path for method in PLOTTED for path in sorted(RECORDS.glob(f"{method}-seed*"))]
    czsl_bench.plot("curve", plotted, HERE / "curves.svg")


def _keep(run_dir: str, target: Path) -> None:
    shutil.copyfile(Path(run_dir) / "result.json", target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", default=",".join(METHODS), help="default: all")
    parser.add_argument("--data-root", help="default: $CZSL_BENCH_DATA or data")
    parser.add_argument("--out", default="results", help="finished runs here are reused")
    args = parser.parse_args()
    logging.getLogger("czsl_bench").addHandler(logging.StreamHandler())
    logging.getLogger("czsl_bench").setLevel(logging.INFO)
    remake(args.methods.split(","), args.data_root, args.out)
    with contextlib.chdir(HERE):
        czsl_bench.leaderboard()
