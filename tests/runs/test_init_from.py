"""Starting from another run: its leaks, its vocabulary and its backbone."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from building import Built
from PIL import Image
from safetensors.torch import load_file
from torch import nn

import czsl_bench
from czsl_bench.api import write_layout
from czsl_bench.data.layout import METADATA, read_dataset
from czsl_bench.errors import ConfigError, DataError, RunsFailed, WeightsError
from czsl_bench.methods.csp import CSP
from czsl_bench.runs import init_from
from czsl_bench.training.checkpoints import initialise_from, trained_state
from czsl_bench.training.named_rows import match_rows

METHODS = [item["name"] for item in czsl_bench.list_available("methods")]


def changed_copy(toy_folder, folder, change):
    """Return the same photos, with each record as `change` returns it."""
    shutil.copytree(toy_folder / "images", folder / "images")
    write_layout(folder, filter(None, map(change, torch.load(toy_folder / METADATA))))
    return folder


def rename(record):
    """`old` becomes `worn`, so that every attribute after it moves up a row."""
    names = {"old": "worn", "Faux.Leather": "Faux_leather"}
    return record | {"attr": names.get(record["attr"], record["attr"])}


@pytest.fixture(scope="module")
def renamed(toy_folder, tmp_path_factory):
    return changed_copy(toy_folder, tmp_path_factory.mktemp("data") / "renamed", rename)


@pytest.fixture
def swapped(toy_folder, tmp_path):
    """The toy photos, saved by another program, with validation and test swapped."""
    swap = {"train": "train", "val": "test", "test": "val"}
    folder = changed_copy(toy_folder, tmp_path / "swapped", lambda r: r | {"set": swap[r["set"]]})
    for photo in (folder / "images").iterdir():
        Image.open(photo).copy().save(photo, compress_level=0)
    return folder


def start(record):
    return f"train.init_from={record['run_dir']}"


def test_a_source_that_trained_on_the_test_images_is_a_leak(run, toy_folder, tmp_path):
    def recut(record):  # the test photos of one unseen pair become training photos
        moves = (record["attr"], record["obj"], record["set"]) == ("orange", "cat", "test")
        return record | {"set": "train"} if moves else record

    folder = changed_copy(toy_folder, tmp_path / "recut", recut)
    (source,) = run(datasets=folder, worlds="closed")
    shutil.rmtree(folder)
    with pytest.raises(DataError, match=r"leak into validation or test here \(4\).*--allow-flaws"):
        run("csp", start(source))
    (allowed,) = run("csp", start(source), allow_flaws=True, worlds="closed")
    assert allowed["flaws"]["leaked"] == 4
    assert "weights trained on 1 of the unseen test pairs" in allowed["side_information"]
    with pytest.raises(DataError, match=r"\(4\)"):  # what a source started from counts too
        run("csp", start(allowed))


def test_a_leak_that_an_earlier_release_missed_is_marked_without_training(
    run, swapped, monkeypatch
):
    (source,) = run(datasets=swapped, worlds="closed")
    (first,) = run("csp", start(source), allow_flaws=True, worlds="closed")
    path = Path(first["run_dir"]) / "result.json"
    stored = json.loads(path.read_bytes())
    stored["flaws"]["leaked"] = 0
    path.write_text(json.dumps(stored))
    monkeypatch.setattr("czsl_bench.training.loop.Trainer.fit", None)
    (again,) = run("csp", start(source), allow_flaws=True, worlds="closed")
    assert again["flaws"]["leaked"] == first["flaws"]["leaked"] > 0
    assert again["worlds"] == first["worlds"]


def test_a_source_that_validated_on_their_pixels_is_a_leak(run, swapped, monkeypatch):
    (source,) = run(datasets=swapped, worlds="closed")
    with pytest.raises(DataError, match=r"leak into validation or test here \(21\)"):
        run("csp", start(source))

    monkeypatch.setattr(init_from, "load_used_images", lambda path: None)  # as b0d360e's runs
    with pytest.raises(DataError, match=r"\(21\)"):
        run("csp", start(source))
    shutil.rmtree(swapped)
    with pytest.raises(DataError, match="can't be checked for leaks"):
        run("csp", start(source))


def test_rows_are_matched_by_name_and_a_new_name_starts_from_its_words(run, toy_folder, renamed):
    (source,) = run("csp", "train.lr=0.05", worlds="closed")
    (record,) = run("csp", start(source), "train.epochs=0", datasets=renamed, worlds="closed")
    trained = load_file(Path(source["run_dir"], "checkpoint.safetensors"))["vocabulary"]
    loaded = load_file(Path(record["run_dir"], "initial.st"))["vocabulary"]
    assert read_dataset(toy_folder).attrs == ("Faux.Leather", "old", "orange", "wet")
    assert read_dataset(renamed).attrs == ("Faux_leather", "orange", "wet", "worn")
    assert torch.equal(loaded[[0, 1, 2, *range(4, 9)]], trained[[0, 2, 3, *range(4, 9)]])
    assert torch.equal(loaded[3], Built("csp", "tiny-clip", renamed).method.vocabulary[3])
    assert record["config"]["train"]["init_from"].endswith("by name")

    photo = min((toy_folder / "images").iterdir())
    scores = []
    for each in (source, record):
        (found,) = czsl_bench.load(each["run_dir"]).predict([photo], top=99)
        scores += [p["score"] for p in found["top"] if (p["attr"], p["obj"]) == ("wet", "tree")]
    assert scores[0] == pytest.approx(scores[1])


@pytest.fixture(scope="module")
def smaller(toy_folder, tmp_path_factory):
    def without(record):
        return None if record["attr"] == "old" or record["obj"] == "car" else record

    return changed_copy(toy_folder, tmp_path_factory.mktemp("data") / "smaller", without)


@pytest.mark.parametrize("name", METHODS)
def test_every_built_in_method_says_which_rows_have_names(name, toy_folder, smaller):
    source, target = (Built(name, "tiny-clip", f, world="open") for f in (toy_folder, smaller))
    state = trained_state(source.perturb().method)
    initialise_from(target.method, match_rows(target.method, state, source.task, trains=False))
    if name in {"csp", "coop", "compcos", "gde"}:  # a pair's score needs no other name
        pairs = [
            torch.tensor([[each.dataset.attrs.index("wet"), each.dataset.objs.index("tree")]])
            for each in (source, target)
        ]
        images = source.images()
        torch.testing.assert_close(target.scores(images, pairs[1]), source.scores(images, pairs[0]))


def test_dcdas_word_pieces_are_matched_by_their_tokens(toy_folder, smaller):
    source, target = (Built("dcda_prg", "tiny-clip", f) for f in (toy_folder, smaller))
    state = trained_state(source.perturb().method)
    initialise_from(target.method, match_rows(target.method, state, source.task, trains=False))

    rows = []
    for model in (source, target):
        prompts = next(m for m in model.method.modules() if type(m).__name__ == "TrainedPrompts")
        rows.append(prompts.table()[prompts.attr_names[model.dataset.attrs.index("wet"), 0]])
    assert torch.equal(*rows)


@pytest.mark.parametrize("name", ["dfsp_t2i", "dfsp_i2t", "gde"])
def test_a_method_that_cannot_take_a_new_name_says_so(name, toy_folder, renamed):
    source, target = (Built(name, "tiny-clip", f) for f in (toy_folder, renamed))
    state = trained_state(source.method)
    with pytest.raises(WeightsError, match="can't take a new name, such as 'attribute worn"):
        match_rows(target.method, state, source.task, trains=False)
    assert match_rows(target.method, state, source.task, trains=True).keys() == state.keys()


class WithOffsets(CSP):
    def __init__(self, config, backbone, task):
        super().__init__(config, backbone, task)
        self.offsets = nn.Parameter(torch.arange(float(task.num_attrs)))


def test_a_plugins_table_is_never_loaded_by_position(run, renamed, monkeypatch):
    (source,) = run(WithOffsets, worlds="closed")
    settings = WithOffsets, start(source), "train.epochs=0"
    with pytest.raises(RunsFailed, match=r'named_rows = {"offsets": "attrs"}'):
        run(*settings, datasets=renamed)
    monkeypatch.setattr(WithOffsets, "named_rows", {"offsets": "attrs"})
    (record,) = run(*settings, datasets=renamed, worlds="closed")
    assert load_file(Path(record["run_dir"], "initial.st"))["offsets"].tolist() == [0, 2, 3, 3]


def test_another_backbone_is_refused(run):
    (source,) = run(worlds="closed")
    with pytest.raises(
        ConfigError, match=r"other backbone weights.*that run's backbone, tiny-clip"
    ):
        run("csp", start(source), backbone="tiny-siglip", dry_run=True)


def test_a_folder_names_its_run_even_once_others_have_started_from_it(run):
    (source,) = run(worlds="closed")
    settings = "csp", f"train.init_from={Path(source['run_dir']).parent}", "train.epochs=1"
    records = run(*settings, seeds="0,1", worlds="closed")
    assert [record["seed"] for record in records] == [0, 1]
    assert run(*settings, seeds="0,1", worlds="closed") == records
