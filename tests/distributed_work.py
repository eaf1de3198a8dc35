"""Work to compare alone and under torchrun: `distributed_work.py DATASET FOLDER`."""

import contextlib
import io
import json
import os
import sys
from pathlib import Path
from unittest.mock import patch

import torch
from building import Built

import czsl_bench
from czsl_bench.cli import main
from czsl_bench.config import TrainConfig
from czsl_bench.errors import DataError
from czsl_bench.loading import shards
from czsl_bench.loading.inputs import Inputs
from czsl_bench.methods.csp import CSP
from czsl_bench.runtime.distributed import init_processes
from czsl_bench.training.batches import draw_epoch, load_steps, own_share
from czsl_bench.training.checkpoints import trained_state
from czsl_bench.training.scorer import Scorer
from czsl_bench.training.step import Optimiser

# One of each kind of loss: shared prompts, auxiliaries, donors for some images, and transport.
METHODS = {"csp": {}, "dcda_prg_n": {"gnn_hidden": 8}, "caila": {}, "ade": {}, "dfsp_t2i": {}}
ENCODING = ("csp", "dcda_prg_n", "dfsp_t2i")
SETTINGS = ["precision=float32", "device=cpu", "train.epochs=2", "train.batch_size=7"]
SETTINGS += ["eval.batch_size=4", "checkpoint_seconds=0"]


def gradients(name, folder, processes):
    """The first and the last step of an epoch of 27 augmented images, without dropout."""
    built = Built(name, "tiny-clip", folder, **METHODS[name]).perturb()
    method, found = built.method, []
    train = TrainConfig(batch_size=1 if name == "csp" else 7, accumulate=2)
    steps = draw_epoch(method, train, seed=0, epoch=0)
    inputs = Inputs(built.dataset.train, built.backbone, method.frozen_depth, augmentation="crop")
    optimiser = Optimiser(method, train, processes)
    optimiser.inner.step = lambda: found.append({n: p.grad for n, p in built.trained.items()})
    own = own_share([steps[0], steps[-1]], method, processes)
    losses = [optimiser.step(batches) for batches in load_steps(own, inputs, built.task)]
    return losses, found


def prompts_encoded(name, folder, processes):
    """How many prompts this process puts through the text tower in one step."""
    built = Built(name, "tiny-clip", folder, **METHODS[name])
    method, train, text = built.method.train(), TrainConfig(batch_size=8), built.backbone.text
    steps = own_share(draw_epoch(method, train, seed=0, epoch=0)[:1], method, processes)
    with patch.object(text, "_chunks", wraps=text._chunks) as chunks:
        batches = next(load_steps(steps, built.inputs(built.dataset.train), built.task))
        Optimiser(method, train, processes).step(batches)
    return sum(len(call.args[0]) for call in chunks.call_args_list)


def clustered(folder, processes):
    """ClusPro's two losses over the whole batch, on features that need no BatchNorm."""
    built = Built("cluspro", "tiny-clip", folder, adapter_dropout=0, adapted_blocks=1).perturb()
    method, train = built.method.train(), TrainConfig(batch_size=9, optimizer="sgd", lr=0.1)
    for head in (method.to_attr, method.to_obj):
        head.eval()
    steps = own_share(draw_epoch(method, train, seed=0, epoch=0)[:1], method, processes)
    batches = next(load_steps(steps, built.inputs(built.dataset.train), built.task))
    Optimiser(method, train, processes).step(batches)
    return trained_state(method)


def evaluations(folder, processes):
    """Validation has 17 images, in batches of 4."""
    built = Built("dcda_prg_n", "tiny-clip", folder, gnn_hidden=8).perturb()
    built.config.eval.batch_size, built.config.eval.pair_chunk = 4, 7
    feasibility = torch.rand(4, 5, generator=torch.Generator().manual_seed(0))
    feasibility[built.task.seen_pairs.unbind(dim=1)] = 0
    scorer = Scorer(built.method, built.dataset, built.config.eval, feasibility, processes)
    with (
        patch.object(shards, "SHARD_IMAGES", 5),
        patch.object(shards, "save_tensors", wraps=shards.save_tensors) as saves,
    ):
        inputs = Inputs(
            built.dataset.val, built.backbone, built.method.frozen_depth, processes=processes
        )
        results = [result for _, result in scorer.select_settings(inputs, ["closed", "open"])]
    summaries = [(r.metrics, r.thresholds, r.bias, r.breakpoints.tolist()) for r in results]
    return {"results": summaries, "shards_filled": saves.call_count}


def batch_norm_state(folder, processes):
    """A batch of three is too small to share."""
    built = Built("troika", "tiny-clip", folder)
    method, train = built.method.train(), TrainConfig(batch_size=12)
    optimiser = Optimiser(method, train, processes)
    steps = own_share(draw_epoch(method, train, seed=0, epoch=0), method, processes)
    for batches in load_steps(steps, built.inputs(built.dataset.train), built.task):
        optimiser.step(batches)
    return trained_state(method)


class Averaged(CSP):
    """Names its losses, and keeps a moving average that each process would compute otherwise."""

    def __init__(self, config, backbone, task):
        super().__init__(config, backbone, task)
        self.register_buffer("average", self.vocabulary.detach().clone())
        self.register_buffer("last_image", torch.tensor(0))

    def loss(self, batch):
        self.latest = batch.image_idx[0]
        return {"pairs": super().loss(batch), "index": batch.image_idx.float().mean()}

    def end_step(self, step):
        self.average.lerp_(self.vocabulary, 1 / (step + 1))
        self.last_image.copy_(self.latest)


def recent_training(folder, processes):
    """Clipped SGD, named losses and `end_step`."""
    built = Built("csp", "tiny-clip", folder)
    method = Averaged(built.config.method, built.backbone, built.task).train()
    train = TrainConfig(batch_size=9, optimizer="sgd", lr=0.1, clip_norm=0.05)
    optimiser, named = Optimiser(method, train, processes), []
    steps = own_share(draw_epoch(method, train, seed=0, epoch=0), method, processes)
    for batches in load_steps(steps, built.inputs(built.dataset.train), built.task):
        named.append(optimiser.read(optimiser.queue_step(batches))[1])
    return named, trained_state(method)


class MixesTheBatch(CSP):
    def encode(self, images):
        return images - images.mean(dim=0)


def transductive_results(folder, out):
    options = {"backbone": "tiny-clip", "out": out, "overrides": [*SETTINGS, "train.epochs=0"]}
    (record,) = czsl_bench.run(MixesTheBatch, folder, **options)
    return record["transductive"], record["worlds"]


def commands(folder, out, processes):
    """A grid in which the last process alone fails once, its repeat, and an undisturbed run."""
    step, calls = Optimiser.queue_step, iter(range(10**6))

    def failing(self, batches):
        if next(calls) == 5 and processes.rank == processes.size - 1:
            raise DataError("A photo has gone.")
        return step(self, batches)

    def command(out, *words):
        flags = ["--datasets", str(folder), "--backbone", "tiny-clip", "--out", str(out)]
        printed, said = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(said):
            code = main(["run", *words, *flags, *SETTINGS, "--json", "method.dropout=0.3"])
        return code, json.loads(printed.getvalue() or "null"), said.getvalue()

    with patch.object(Optimiser, "queue_step", failing):
        failed = command(out / "a", "--methods", "csp,clip")
    repeated = command(out / "a", "--methods", "csp,clip")
    undisturbed = command(out / "b", "--methods", "csp")
    returned = czsl_bench.run("clip", folder, backbone="tiny-clip", out=out / "c")
    return {"failed": failed, "repeated": repeated, "undisturbed": undisturbed, "python": returned}


def everything(folder, out):
    processes = init_processes([torch.device("cpu")])
    with patch.dict(os.environ, CZSL_BENCH_CACHE=str(out / "cache")):
        return {
            "gradients": {name: gradients(name, folder, processes) for name in METHODS},
            "prompts": {name: prompts_encoded(name, folder, processes) for name in ENCODING},
            "clustered": clustered(folder, processes),
            "evaluations": evaluations(folder, processes),
            "batch_norm": batch_norm_state(folder, processes),
            "recent_training": recent_training(folder, processes),
            "transductive": transductive_results(folder, out / "transductive"),
            "commands": commands(folder, out, processes),
        }


if __name__ == "__main__":
    folder, out = map(Path, sys.argv[1:])
    torch.save(everything(folder, out), out / f"{os.environ['RANK']}.pt")
