"""Counts the prompts that each process encodes in a step on MIT-States's 1,262 seen pairs.

torchrun --nproc-per-node 2 benchmarks/processes.py [METHOD …]
"""

import os
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from unittest.mock import patch

import torch
from workloads import Workload

from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes, init_processes
from czsl_bench.training.batches import load_steps, own_share
from czsl_bench.training.step import add_gradients


def prompts_in_a_step(work: Workload, processes: Processes) -> int:
    method, inputs = work.method.train(), work.training_inputs(cached=False)
    batches = next(load_steps(own_share(work.first_step, method, processes), inputs, method.task))
    text = method.backbone.text
    with patch.object(text, "_chunks", wraps=text._chunks) as packing:
        add_gradients(method, batches, processes=processes)
    return sum(len(call.args[0]) for call in packing.call_args_list)


def main(names: list[str]) -> None:
    processes = init_processes([torch.device("cpu")])
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CZSL_BENCH_CACHE"] = folder
        options = Namespace(backbone="tiny-clip", precision="float32", folder=Path(folder))
        options.data_root = options.blocks = options.text_blocks = None
        for name in names:
            work = Workload(name, "mit-states", options)
            alone = prompts_in_a_step(work, SINGLE_PROCESS)
            shares = processes.all_gather(prompts_in_a_step(work, processes))
            if processes.is_main:
                print(f"{name}: {alone} prompts alone, and {shares} by process")


if __name__ == "__main__":
    main(sys.argv[1:] or ["csp", "dcda_prg"])
