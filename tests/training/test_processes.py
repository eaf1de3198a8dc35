"""Two real processes against one."""

import os
import subprocess
import sys

import distributed_work
import numpy as np
import pytest
import torch
from building import Built

import czsl_bench
from czsl_bench.config import TrainConfig
from czsl_bench.errors import ConfigError
from czsl_bench.runtime.distributed import Processes, init_processes
from czsl_bench.training.batches import draw_epoch, own_share

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pair(toy_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("pair")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    command += ["--local-addr", "127.0.0.1", distributed_work.__file__, toy_folder, out]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True, timeout=600)
    return [torch.load(out / f"{rank}.pt") for rank in (0, 1)]


@pytest.fixture(scope="module")
def alone(toy_folder, tmp_path_factory):
    return distributed_work.everything(toy_folder, tmp_path_factory.mktemp("alone"))


def test_evaluation_is_exactly_that_of_one_process(pair, alone):
    for process in pair:
        assert process["evaluations"]["results"] == alone["evaluations"]["results"]


def test_each_shard_of_the_cache_is_filled_by_one_process(pair, alone):
    assert [each["evaluations"]["shards_filled"] for each in (*pair, alone)] == [2, 2, 4]


@pytest.mark.parametrize("method", distributed_work.METHODS)
def test_gradients_are_those_of_one_process_to_rounding(method, pair, alone):
    (losses, steps), (expected_losses, expected) = (
        x["gradients"][method] for x in (pair[0], alone)
    )
    assert losses == pytest.approx(expected_losses, rel=1e-5)
    assert len(expected) == 2
    for step, wanted in zip(steps, expected, strict=True):
        largest = max(float(g.abs().max()) for g in wanted.values() if g is not None)
        assert largest > 0
        torch.testing.assert_close(step, wanted, rtol=1e-4, atol=2e-5 * largest)
    torch.testing.assert_close(pair[1]["gradients"][method], (losses, steps), rtol=0, atol=0)


def test_each_process_encodes_half_of_the_prompts(pair, alone):
    counts = [list(each["prompts"].values()) for each in (*pair, alone)]
    assert counts == [[4, 9, 4], [5, 9, 5], [9, 18, 9]]


def test_a_loss_over_the_gathered_batch_trains_as_in_one_process(pair, alone):
    for process in pair:
        torch.testing.assert_close(process["clustered"], alone["clustered"], rtol=1e-4, atol=1e-5)


def test_batch_norm_leaves_the_processes_with_one_model(pair):
    first, second = (process["batch_norm"] for process in pair)
    assert any("running_mean" in name and value.any() for name, value in first.items())
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_the_first_process_alone_prints_and_every_process_returns_the_record(pair, alone):
    first, second = (process["commands"] for process in pair)
    assert second["repeated"] == (0, None, "")
    assert first["python"] == second["python"]
    (record,), (expected,) = first["python"], alone["commands"]["python"]
    assert (record["processes"], expected["processes"]) == (2, 1)
    for field in ("worlds", "validation", "selection", "config_hash"):
        assert record[field] == expected[field]


def test_a_failure_in_one_process_stops_that_run_alone_and_it_resumes_exactly(pair):
    commands = pair[0]["commands"]
    code, records, said = commands["failed"]
    assert (code, [record["method"] for record in records]) == (2, ["clip"])
    assert "csp on toy, seed 0 failed. A photo has gone." in said
    resumed, expected = commands["repeated"][1][0], commands["undisturbed"][1][0]
    assert (resumed["resumed_from_step"], resumed["processes"]) == (5, 2)
    for field in ("worlds", "validation", "selection"):
        assert resumed[field] == expected[field]


@pytest.mark.parametrize("size", [2, 3, 8])
def test_partners_do_not_depend_on_the_number_of_processes(size, toy_folder):
    method = Built("dcda_prg_n", "tiny-clip", toy_folder, gnn_hidden=8).method
    steps = draw_epoch(method, TrainConfig(batch_size=5), seed=0, epoch=0)

    def rows(draws):
        stacked = (np.stack([draw.images, *draw.partners.values()], axis=1) for draw in draws)
        return sorted(row for each in stacked for row in each.tolist())

    shares = [own_share(steps, method, Processes(rank, size)) for rank in range(size)]
    for step, *parts in zip(steps, *shares, strict=True):
        assert rows(draw for part in parts for draw in part) == rows(step)
        assert len(rows(step)[0]) == 3
        assert sum(map(bool, parts)) == min(size, len(step[0].images))


def test_setups_that_would_hang_or_repeat_work_are_refused(monkeypatch, toy_folder):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ConfigError, match="CUDA_VISIBLE_DEVICES"):
        init_processes([torch.device("cuda:0")])
    with pytest.raises(ConfigError, match="RANK is not"):
        init_processes([torch.device("cpu")])
    torchrun = {"RANK": "0", "MASTER_ADDR": "127.0.0.1", "TORCHELASTIC_RUN_ID": "x"}
    for name, value in {**torchrun, "LOCAL_WORLD_SIZE": "99"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match="99 processes need a GPU each"):
        init_processes([torch.device("cuda")])
    with pytest.raises(ConfigError, match="without torchrun"):
        czsl_bench.run("clip", toy_folder, launcher="local")


def test_clipping_named_losses_and_end_step_agree_across_processes(pair, alone):
    (named, state), (expected_named, expected) = (x["recent_training"] for x in (pair[0], alone))
    assert named == [pytest.approx(each, rel=1e-5) for each in expected_named]
    torch.testing.assert_close(state, expected, rtol=1e-4, atol=1e-6)
    torch.testing.assert_close(pair[1]["recent_training"], (named, state), rtol=0, atol=0)


def test_a_transductive_method_is_scored_as_in_one_process(pair, alone):
    assert alone["transductive"][0]
    assert [process["transductive"] for process in pair] == [alone["transductive"]] * 2
