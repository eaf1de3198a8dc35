import csv
import enum
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch
from building import Built
from safetensors.torch import load_file

from czsl_bench.api import Needs
from czsl_bench.data.layout import read_dataset
from czsl_bench.errors import ConfigError, RunsFailed
from czsl_bench.evaluation import Evaluator
from czsl_bench.methods.csp import CSP
from czsl_bench.runs import experiment
from czsl_bench.training.scorer import Scorer

pytestmark = pytest.mark.slow


def weights(record):
    return load_file(Path(record["run_dir"]) / "checkpoint.safetensors")


def test_the_command_prints_records_in_order_and_keeps_them(command, tmp_path):
    code, out, _ = command("--methods", "dcda_prg,clip,csp", "method.gnn_hidden=8", "--json")
    records = json.loads(out)
    assert code == 0
    assert [r["method"] for r in records] == ["dcda_prg", "clip", "csp"]
    assert [r["trained_parameters"] for r in records[1:]] == [0, 9 * 32]
    assert [r["prompt"] for r in records] == [None, "a photo of {attr} {obj}", None]
    assert [r["backbone_tuned"] for r in records] == [False, False, False]
    assert records[0]["candidates"] == {"closed": 12, "open": 20}
    assert records[0]["flaws"] == {"leaked": 0, "unusable": 0, "skipped": 0}
    for record in records:
        assert (record["format"], record["dataset"], record["image_size"]) == (1, "toy", 32)
        assert record["feasibility"]["source"] == "none"
        assert list(record["worlds"]) == ["closed", "open"]
        assert list(record["worlds"]["open"]["standard"]) == [
            "S",
            "U",
            "H",
            "AUC",
            "attr_acc",
            "obj_acc",
        ]
        stored = (Path(record.pop("run_dir")) / "result.json").read_text()
        assert json.loads(stored) == record
        assert str(tmp_path.parent) not in stored


def test_the_command_prints_a_table_on_standard_output_alone(command):
    code, out, err = command("--methods", "clip", "--worlds", "closed")
    assert code == 0
    assert out.startswith("### Measured on toy: tiny-clip (RANDOM WEIGHTS), 32 px, top-1")
    assert "[1/1] clip on toy" in err
    assert "[1/1]" not in out


def test_the_record_is_what_the_evaluator_makes_of_the_whole_score_matrix(run, toy_folder):
    (record,) = run("clip", "eval.batch_size=4", "eval.pair_chunk=3", "eval.feasibility=none")
    built = Built("clip", "tiny-clip", toy_folder)
    test = built.dataset.test
    images = next(built.inputs(test).batches([(range(len(test)), 0)]))
    for world in ("closed", "open"):
        pairs = built.dataset.world_pairs(world)
        evaluator = Evaluator(pairs, built.task.seen_pairs, test.pairs, test.labels, world=world)
        evaluator.update(built.scores(images, pairs), 0, 0)
        assert record["worlds"][world] == evaluator.finish().metrics


def test_the_best_validation_epoch_is_tested_and_the_test_split_is_scored_once(run, monkeypatch):
    (second,) = run("csp", "train.validate_every=2")
    aucs, splits, evaluate = iter([0.1, 0.5, 0.5, 0.2]), [], Scorer.evaluate

    def spy(self, inputs, settings):
        splits.append(inputs.split.name)
        return evaluate(self, inputs, settings)

    monkeypatch.setattr(experiment, "validate", lambda model: {"val_auc": next(aucs)})
    monkeypatch.setattr(Scorer, "evaluate", spy)
    (record,) = run("csp", "train.epochs=4")
    assert record["selection"]["closed"]["epoch"] == 2
    assert splits == ["val", "test"]
    assert torch.equal(weights(record)["vocabulary"], weights(second)["vocabulary"])
    assert record["worlds"] == second["worlds"]
    with (Path(record["run_dir"]) / "epochs.csv").open() as file:
        assert [row["val_auc"] for row in csv.DictReader(file)] == ["0.1", "0.5", "0.5", "0.2"]


def test_a_result_depends_on_the_seed_and_not_on_what_ran_before(run, tmp_path):
    tuning = ["method.image_tower=finetuned", "method.gnn_hidden=8", "train.lr=0.01"]
    tuned, after = run("dcda_rd,csp", *tuning)
    assert tuned["backbone_tuned"]
    alone, other = run("csp", "train.lr=0.01", out=tmp_path / "alone", seeds="0,1")
    assert after["worlds"] == alone["worlds"]
    assert list(weights(alone)) == ["vocabulary"]
    assert torch.equal(weights(after)["vocabulary"], weights(alone)["vocabulary"])
    assert not torch.equal(weights(other)["vocabulary"], weights(alone)["vocabulary"])
    assert other["config_hash"] == alone["config_hash"]


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_trains_with_augmentation_and_says_so(run, precision):
    (record,) = run("csp", f"precision={precision}", "train.augment=true", "train.accumulate=2")
    assert (record["precision"], record["augmentation"]) == (precision, "perspective")
    assert weights(record)["vocabulary"].dtype == torch.float32


def test_a_finished_run_is_skipped_and_gains_worlds_without_training(run, no_training, tmp_path):
    (both,) = run(out=tmp_path / "both")
    assert [item["status"] for item in run(dry_run=True)] == ["would run"]
    assert not (tmp_path / "out").exists()
    (closed,) = run(worlds="closed")
    no_training()
    assert run(worlds="closed") == [closed]
    assert run(worlds="open")[0]["worlds"] == both["worlds"]
    assert [item["status"] for item in run(dry_run=True)] == ["finished"]
    assert run("csp", "eval.feasibility=backbone", dry_run=True)[0]["status"] == "would score"
    (masked,) = run("csp", "eval.feasibility=backbone")
    assert masked["feasibility"]["source"] == "backbone"
    assert both["feasibility"] == {
        "source": "none",
        "name": None,
        "thresholds": None,
        "masked_images": None,
    }
    assert torch.equal(weights(masked)["vocabulary"], weights(both)["vocabulary"])
    with pytest.raises(pytest.fail.Exception, match="trained"):
        run(force=True)
    kept = json.loads((Path(closed["run_dir"]) / "result.json").read_text())
    assert kept["worlds"] == both["worlds"]  # the failed rerun lost nothing
    assert torch.equal(weights(closed)["vocabulary"], weights(both)["vocabulary"])
    assert [item["status"] for item in run(dry_run=True)] == ["would run"]


def test_feasibility_files_are_recorded_by_content_and_thresholds_can_be_given(
    run, toy_folder, tmp_path
):
    dataset, vectors = read_dataset(toy_folder), tmp_path / "vectors.txt"
    names = sorted({*dataset.attrs, *dataset.objs})
    vectors.write_text("".join(f"{name} 1 {i} {i % 3}\n" for i, name in enumerate(names)))
    scores = torch.full((4, 5), 0.5)
    scores[tuple(dataset.train.pairs.T)] = 0
    torch.save({"feasibility": scores.flatten()}, tmp_path / "scores.pt")
    (by_vectors,) = run("clip", f"eval.feasibility={vectors}")
    (by_scores,) = run("clip", f"eval.feasibility={tmp_path / 'scores.pt'}", "eval.threshold=0.6")
    assert by_vectors["feasibility"]["source"] == "vectors"
    assert by_vectors["feasibility"]["name"].startswith("vectors.txt@")
    assert by_scores["feasibility"]["thresholds"] == {"standard": 0.6, "exact": 0.6}
    assert by_scores["worlds"]["open"]["exact"]["U"] == 0  # every unseen pair is infeasible
    assert str(tmp_path) not in (Path(by_scores["run_dir"]) / "result.json").read_text()


def test_a_task_holds_unseen_pairs_and_feasibility_only_where_declared(run):
    tasks = []

    class Plain(CSP):
        def __init__(self, config, backbone, task):
            super().__init__(config, backbone, task)
            tasks.append(task)

    class Informed(Plain):
        needs = classmethod(lambda cls, config: Needs(unseen_pairs=True, per_world=True))

    assert not run("custom", plugin=Plain)[0]["unseen_pairs_in_training"]
    assert run("custom", "eval.feasibility=backbone", plugin=Informed)[0][
        "unseen_pairs_in_training"
    ]
    plain, closed, open_ = tasks
    assert (plain.world, plain.world_pairs, plain.feasibility) == (None, None, None)
    assert (closed.world, len(closed.world_pairs), closed.feasibility) == ("closed", 14, None)
    assert (open_.world, len(open_.world_pairs), open_.feasibility.shape) == ("open", 20, (4, 5))


def test_score_is_told_the_world_that_it_scores(run):
    told = set()

    class Curious(CSP):
        def score(self, encoded, prepared, columns):
            told.add((len(prepared), self.world, self.feasibility is not None))
            return super().score(encoded, prepared, columns)

    run("custom", "eval.feasibility=backbone", plugin=Curious)
    assert told == {(9, "closed", False), (14, "closed", False), (20, "open", True)}


def test_a_threshold_needs_a_mask_from_the_user_or_the_card(run, toy_folder, tmp_path):
    with pytest.raises(ConfigError, match=r"choose eval.feasibility"):
        run("clip", "eval.threshold=0.5")
    folder = shutil.copytree(toy_folder, tmp_path / "ut-zappos")
    options = {"datasets": folder.name, "data_root": tmp_path, "worlds": "closed"}
    (preview,) = run("clip", "eval.threshold=0.5", dry_run=True, **options)
    assert preview["settings"]["eval.feasibility"] == "glove"


def test_another_glove_file_is_scored_again(run, toy_folder, tmp_path):
    folder = shutil.copytree(toy_folder, tmp_path / "data" / "toy")
    dataset, names = read_dataset(folder), []
    for last in ("1", "-20"):
        lines = (f"{n} {i} {last}\n" for i, n in enumerate({*dataset.attrs, *dataset.objs}))
        (folder.parent / "glove.6B.300d.txt").write_text("".join(lines))
        names.append(
            run("clip", "eval.feasibility=glove", datasets=folder)[0]["feasibility"]["name"]
        )
    assert names[0] != names[1]


def test_a_plugins_settings_may_be_paths_enums_dicts_and_infinite(run, tmp_path):
    Mode = enum.Enum("Mode", "fast slow")

    @dataclass(frozen=True)
    class Settings:
        dropout: float = 0.0
        limit: float = float("inf")
        mode: Mode = Mode.fast
        folder: Path = Path("none")
        weights: dict[str, float] = field(default_factory=dict)

    class Configured(CSP):
        Config = Settings

    records = []
    for version in "12":
        (folder := tmp_path / version / "features").mkdir(parents=True)
        (folder / "table.txt").write_text(version)
        words = f"method.folder={folder}", "method.mode=slow", "method.weights.attr=2"
        records += run("custom", *words, plugin=Configured, worlds="closed")
    settings = records[0]["config"]["method"]
    assert (settings["limit"], settings["mode"], settings["weights"]) == (
        "inf",
        "slow",
        {"attr": 2},
    )
    assert settings["folder"].startswith("features@")
    assert records[0]["config_hash"] != records[1]["config_hash"]


def test_training_inside_the_frozen_trunk_is_refused(run):
    class Hidden(CSP):
        def __init__(self, config, backbone, task):
            super().__init__(config, backbone, task)
            backbone.image.requires_grad_(True)

    with pytest.raises(RunsFailed, match=r"plugin 'mine'.*Lower frozen_depth"):
        run("custom", plugin=Hidden)


def test_inference_weights_are_chosen_on_validation(run):
    class Silenced(CSP):
        volume, inference_grid = 1.0, {"volume": [0.0, 1.0]}

        def score(self, encoded, prepared, columns):
            return self.volume * super().score(encoded, prepared, columns)

    (record,) = run("custom", "train.lr=0.05", "train.epochs=6", plugin=Silenced, worlds="closed")
    assert record["selection"]["closed"]["inference"] == {"volume": 1.0}


class NaNLoss(CSP):
    def loss(self, batch):
        return super().loss(batch) * torch.nan


class NaNScores(CSP):
    def score(self, encoded, prepared, columns):
        return super().score(encoded, prepared, columns) * (1 if self.training else torch.nan)


@pytest.mark.parametrize(
    ("faulty", "message"), [(NaNLoss, "loss is NaN"), (NaNScores, "(?i)nan|finite")]
)
def test_a_failed_run_leaves_no_record_and_the_others_finish(run, tmp_path, faulty, message):
    with pytest.raises(RunsFailed, match=message) as failure:
        run("clip,custom,csp", plugin=faulty)
    assert "custom on toy" in str(failure.value)
    assert [record["method"] for record in failure.value.records] == ["clip", "csp"]
    assert {path.parts[-3] for path in tmp_path.rglob("result.json")} == {"clip", "csp"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--methods", "csp,dcda_pgr"], "Did you mean 'dcda_prg'"),
        (["--methods", ","], "No methods"),
        (["--datasets", "mit-state"], "Did you mean 'mit-states'"),
        (["--datasets", "cgqa", "--data-root", "nowhere"], "--data-root"),
        (["--worlds", "wide"], "Unknown world"),
        (["--seeds", "0,x"], "whole numbers"),
        (["--seeds", str(2**64)], "below 2^64"),
        (["train.optimizer=lion"], "one of: adam, adamw, sgd"),
        (["train.betas=[0.9]"], "two numbers below 1"),
        (["train.warmup=100"], "a share of the steps"),
        (["train.init_from=nowhere"], "not the folder of a finished run"),
        (["train.optimiser=adam"], "Did you mean 'train.optimizer'"),
        (["train.dropout=0.1"], "in the overrides. The keys are"),
        (
            ["--methods", "cluspro2"],
            "'cluspro2'. Did you mean 'cluspro'? `czsl-bench list methods`",
        ),
        (["method.gnn=gat"], "Unknown key 'method.gnn'"),
        (["eval.feasibility=glove"], "GloVe"),
        (["eval.feasibility=backbon"], "Did you mean 'backbone'"),
        (["eval.feasibility=~nobody-here/x"], "is no file"),
        (["eval.topk=10"], "Top-k is 10, but there are only 9 seen pairs"),
        (
            ["--methods", "dcda_rd", "memory_gb=0.00005", "--backbone", "tiny-siglip"],
            "Raise memory_gb",
        ),
    ],
)
def test_a_mistake_exits_with_2_before_any_training(command, no_training, tmp_path, words, message):
    no_training()
    code, out, err = command("--methods", "csp", *words)
    assert (code, out) == (2, "")
    assert message in err.partition("czsl-bench: error:")[2]
    assert not list(tmp_path.rglob("result.json"))


def test_a_missing_image_is_named_before_any_training(command, no_training, toy_folder, tmp_path):
    no_training()
    folder = shutil.copytree(toy_folder, tmp_path / "toy")
    (missing := read_dataset(folder).test.paths[-1]).unlink()
    code, _, err = command("--methods", "csp", "--datasets", str(folder))
    assert code == 2
    assert missing.name in err


def test_help_lists_and_plain_mistakes_do_not_import_torch():
    script = (
        "import contextlib, sys; from czsl_bench.cli import COMMANDS, main\n"
        "for words in [['--help'], ['list', '--json'], *([name, '--help'] for name in COMMANDS)]:\n"
        "    with contextlib.suppress(SystemExit): main(words)\n"
        "for words in (['--methods', 'csq'], ['--methods', 'csp', 'train.lr=-1']):\n"
        "    assert main(['run', *words]) == 2\n"
        "assert main(['list', 'runs', '--out', '.']) == 0\n"
        "sys.exit('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert '"name": "dcda_prg"' in done.stdout
