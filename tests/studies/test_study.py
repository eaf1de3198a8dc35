import re

import pytest

import czsl_bench
from czsl_bench.cli import main
from czsl_bench.config import flatten
from czsl_bench.errors import ConfigError, RunsFailed
from czsl_bench.studies.definition import read_study, shipped_studies

pytestmark = pytest.mark.slow

QUICK = {"device": "cpu", "precision": "float32", "train.epochs": 1}
RUNS = {
    "dcda-batch-mixing": 4,
    "dcda-table1": 12,
    "dcda-table2": 6,
    "dcda-table3": 4,
    "dcda-table5": 7,
    "dcda-figure3": 5,
}
RUNS |= {"dfsp-backbones": 2, "dfsp-alpha": 7, "dfsp-beta": 7, "releases-ut-zappos": 20}
SWEEP = "methods: csp\nworlds: closed\nsweep: {keys: train.lr, values: [1e-4, 0.1]}\n"


@pytest.fixture
def own(tmp_path, toy_folder):
    def call(text, overrides=QUICK, **options):
        (path := tmp_path / "mine.yaml").write_text(text)
        options = {"datasets": toy_folder, "backbone": "tiny-clip", "out": tmp_path} | options
        return czsl_bench.study(path, overrides=overrides, **options)

    return call


def shipped(name, toy_folder, out, **options):
    return czsl_bench.study(
        name,
        datasets=toy_folder,
        backbone="tiny-clip,tiny-siglip" if read_study(name).backbones else "tiny-clip",
        recipe="general",
        seeds=0,
        out=out,
        overrides=QUICK | ({"method.gnn_hidden": 8} if name.startswith("dcda") else {}),
        **options,
    )


@pytest.mark.parametrize("name", shipped_studies())
def test_every_shipped_study_plans_its_variants(name, toy_folder, tmp_path):
    previews = shipped(name, toy_folder, tmp_path, dry_run=True, worlds="closed").records
    assert len({preview["run_dir"] for preview in previews}) == RUNS[name]
    for changes in read_study(name).changes.values():
        assert any(changes.items() <= preview["settings"].items() for preview in previews)


@pytest.mark.parametrize("name", ["dcda-batch-mixing", "dfsp-alpha"])
def test_a_shipped_study_runs_to_its_table_or_plot(name, toy_folder, tmp_path):
    spec, result = read_study(name), shipped(name, toy_folder, tmp_path)
    assert len({record["config_hash"] for record in result.records}) == RUNS[name]
    rows = re.findall(r"^\| .*\| 1 +\|", result.table, re.MULTILINE)
    assert len(rows) == RUNS[name] * len(spec.worlds)
    for trial in result.trials:
        config = dict(flatten(trial.summary.runs[0].as_dict()["config"]))
        assert spec.changes[trial.variant].items() <= config.items()
    assert result.files == ([tmp_path / f"{name}.png"] if spec.axis else [])
    assert not spec.axis or result.files[0].read_bytes().startswith(b"\x89PNG")


def test_a_study_of_ones_own_averages_seeds_and_is_safe_to_repeat(own, tmp_path, monkeypatch):
    text = SWEEP + "seeds: [0, 1]\noverrides: {train: {epochs: 9, batch_size: 7}}"
    previews = own(text, dry_run=True).records
    assert [each["variant"] for each in previews] == ["train.lr = 0.0001"] * 2 + [
        "train.lr = 0.1"
    ] * 2
    assert not (tmp_path / "mine.png").exists()

    result = own(text, output=tmp_path / "table.tex")
    train = [record["config"]["train"] for record in result.records]
    assert {(each["epochs"], each["batch_size"]) for each in train} == {(1, 7)}
    assert r"$\pm$" in (tmp_path / "table.tex").read_text()
    assert (tmp_path / "mine.png").exists()
    places = [place for record in result.records for place in record["study"]]
    assert [place["variant"] for place in places] == ["0.0001", "0.0001", "0.1", "0.1"]
    assert sum(place["chosen"] for place in places) == 2
    monkeypatch.setattr("czsl_bench.runs.one_run.build", None)
    assert own(text).table == result.table


def test_a_grid_plans_every_combination_of_its_keys(own):
    text = "methods: csp\ngrid: {train: {lr: [1e-4, 0.1]}, method.dropout: [0, 0.3, 0.3]}"
    previews = own(text, dry_run=True).records
    assert [each["variant"] for each in previews] == [
        "train.lr=0.0001, method.dropout=0",
        "train.lr=0.0001, method.dropout=0.3",
        "train.lr=0.1, method.dropout=0",
        "train.lr=0.1, method.dropout=0.3",
    ]
    assert len({each["run_dir"] for each in previews}) == 4


def test_the_recipe_is_the_files_unless_the_command_names_one(own):
    def epochs(text, **options):
        options |= {"datasets": "demo", "dry_run": True, "overrides": {}}
        return own(text, **options).records[0]["settings"]["train.epochs"]

    def of_run(recipe):
        options = {"backbone": "tiny-clip", "recipe": recipe, "dry_run": True}
        return czsl_bench.run("caila", "demo", **options)[0]["settings"]["train.epochs"]

    text = "methods: caila\nrecipe: general"
    assert epochs(text) == of_run("general") != of_run("short")
    assert epochs(text, recipe="short") == epochs("methods: caila") == of_run("short")


def test_a_low_shot_curve_has_a_line_for_each_method(own, monkeypatch):
    figures = []
    monkeypatch.setattr("czsl_bench.reporting.plots.style.add_fallback_fonts", figures.append)
    text = "methods: csp,coop\nworlds: closed\nsweep: {keys: train.shots, values: [1, null]}"
    trials = own(text).trials
    ((axes,),) = (figure.axes for figure in figures)
    assert [label.get_text() for label in axes.get_xticklabels()] == ["1", "all"]
    assert {line.get_label(): list(line[0].get_ydata()) for line in axes.containers} == {
        name: [trial.summary.scores[-1].mean for trial in trials if trial.summary.method == name]
        for name in ("csp", "coop")
    }
    assert not any(trial.chosen for trial in trials)


def test_a_variant_may_be_for_some_methods_alone(own):
    def planned(**options):
        previews = own(text, dry_run=True, **options).records
        return [(each["variant"], each["method"]) for each in previews]

    text = "methods: csp,coop\nvariants: {a: {}, b: {methods: csp, method.dropout: 0.2}}"
    assert planned() == [("a", "csp"), ("a", "coop"), ("b", "csp")]
    assert planned(methods="coop") == [("a", "coop")]


def test_variants_that_come_to_one_run_do_it_once(own):
    result = own("methods: clip\nvariants: {off: {}, 1.10: {eval.topk: 1}}", force=True)
    assert len(result.records) == 1
    assert [trial.variant for trial in result.trials] == ["off", "off", "1.10", "1.10"]


def test_no_winner_is_named_while_a_run_has_failed(own, tmp_path):
    with pytest.raises(RunsFailed, match=r"clip \(k = 99\) on toy") as failed:
        own("methods: clip\nsweep: {name: k, keys: eval.topk, values: [99, 1]}")
    assert len(failed.value.records) == 1
    assert not (tmp_path / "mine.png").exists()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("method: [csp]", {}, "Did you mean 'methods'"),
        ("", {}, "must hold keys, such as `methods`"),
        ("methods: csp\nrecipe: papers", {}, "Unknown recipe 'papers'. Did you mean 'paper'"),
        ("methods: csp", {"recipe": "paper"}, "has no paper recipe"),
        ("methods: csp\nvariants: {a: {methods: cps}}", {}, "must be among the file's"),
        ("methods: csp\nvariants: {a: {methods: csp}}", {"methods": "coop"}, "No variant"),
        ("title: x", {}, "at methods: this key is needed"),
        ("methods: [csp", {}, "can't be used"),
        ("methods: {csp: 1}", {}, "must be a list"),
        ("methods: csp\nvariants: {a: {}, a: {train.lr: 1}}", {}, "duplicate key"),
        ("methods: csp\nvariants: {a: train.lr=1}", {}, "must hold keys"),
        ("methods: csp\nvariants: {a: {}, b: {train.rate: 1}}", {}, "Unknown key 'train.rate'"),
        (
            "methods: csp\nsweep: {keys: train.lr, values: 3}",
            {},
            "at sweep, values: 3 must be a list",
        ),
        ("methods: csp,clip\nvariants: {a: {method.dropout: 0.1}}", {}, "clip does not have"),
        (SWEEP + "variants: {a: {}}", {}, "only one"),
        (SWEEP + "grid: {train.lr: [1]}", {}, "only one"),
        ("methods: csp\ngrid: {}", {}, "at grid: it must not be empty"),
        ("methods: csp\ngrid: {train.lr: []}", {}, "one value or more"),
        ("methods: csp\ngrid: {train.rate: [1]}", {}, "Unknown key 'train.rate'"),
        (f"methods: csp\ngrid: { ({key: list(range(11)) for key in 'abc'}) }", {}, "1,331 comb"),
        (SWEEP, {"overrides": {"train.lr": 1}}, r"varies train\.lr"),
        ("methods: csp", {"output": "plot.png"}, r"\.md, \.tex\.$"),
    ],
)
def test_mistakes_are_named_before_anything_runs(own, tmp_path, text, options, message):
    with pytest.raises(ConfigError, match=message):
        own(text, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.yaml"]


def test_the_command_prints_the_table_and_lists_the_studies(toy_folder, tmp_path, capsys):
    assert main(["study", "dcda-table4"]) == 2
    assert "dfsp-alpha" in capsys.readouterr().err
    words = ["study", "dfsp-backbones", "--methods", "clip", "--backbone", "tiny-clip,tiny-siglip"]
    words += ["--datasets", str(toy_folder), "device=cpu", "--out", str(tmp_path), "--seeds", "0,1"]
    assert main([*words, "--worlds", "closed"]) == 0
    assert "| tiny-siglip (RANDOM WEIGHTS)" in capsys.readouterr().out
