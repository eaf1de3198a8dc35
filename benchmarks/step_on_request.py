"""Takes a cached step of DCDA for each line of input, and prints its seconds.

It imports from the checkout that PYTHONPATH names, so it uses only names that b0d360e has too.
"""

import json
import sys
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

import pair_lists
import torch
from measuring import seconds_of
from models import Steps
from workloads import Workload

from czsl_bench.runtime import memory

dataset, sizes, given = json.loads(sys.argv[1])
pair_lists.SIZES[dataset] = pair_lists.Sizes(*sizes)
paths = {key: Path(given[key]) for key in ("folder", "data_root") if given[key]}
torch.set_num_threads(1)
work = Workload("dcda_prg", dataset, Namespace(**given | paths))
steps, inputs = Steps(work), work.training_inputs(cached=True)
with getattr(memory, "keeping_freed_memory", nullcontext)():  # as a run of that checkout does
    for _ in sys.stdin:
        print(seconds_of(steps.take, inputs), flush=True)
