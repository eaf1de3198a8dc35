import pytest

from czsl_bench.records import Record
from czsl_bench.reporting.formats.markdown import markdown
from czsl_bench.reporting.tables.variants import variant_results, variant_tables


def results_of(runs, worlds):
    return variant_results([(name, Record.model_validate(run)) for name, run in runs], worlds)


def test_the_winner_has_the_best_mean_on_validation_whatever_the_test_says(record, grids):
    def run(label, lr, seed, validation, test):
        made = record(lr=lr, seed=seed, auc=test)
        return label, made | {"validation": record(auc=validation)["worlds"]}

    runs = [
        run("lucky", 1, 0, 0.50, 0.6),
        run("lucky", 1, 1, 0.10, 0.6),
        run("steady", 2, 0, 0.34, 0.2),
        run("steady", 2, 1, 0.36, 0.3),
        run("tied", 3, 0, 0.36, 0.4),
        run("tied", 3, 1, 0.34, 0.4),
    ]
    results = results_of(runs, ["closed"])
    assert [(t.variant, t.chosen) for t in results] == [
        ("lucky", False),
        ("steady", True),
        ("tied", False),
    ]
    text = markdown(variant_tables("Rates", results, None))
    (rows,) = grids(text)
    assert (rows["steady ¶"][4], rows["steady ¶"][8]) == ("**35.0** ± 1.0", "25.0 ± 5.0")
    assert text.count("**") == 2


def test_rows_name_the_backbone_where_it_varies(record, grids):
    def run(backbone, auc):
        made = record(auc=auc, backbone=backbone, config_hash=backbone)
        made["feasibility"]["name"] = backbone
        return "", made | {"validation": made["worlds"]}

    results = results_of([run("small", 0.2), run("large", 0.4)], ["closed", "open"])
    blocks = grids(markdown(variant_tables("Towers", results, None)))
    assert [list(rows) for rows in blocks] == [["small", "large ¶"], ["large ¶"], ["small"]]


def test_a_threshold_is_chosen_in_the_open_world_and_not_in_the_closed(record):
    def run(threshold, auc):
        made = record(lr=threshold)
        made["config"]["eval"]["threshold"] = threshold
        validation = made["worlds"] | {"open": record(auc=auc)["worlds"]["open"]}
        return str(threshold), made | {"validation": validation}

    results = results_of([run(0.1, 0.2), run(0.5, 0.3)], ["closed", "open"])
    assert [(t.variant, t.summary.ranking.world) for t in results if t.chosen] == [("0.5", "open")]


def test_a_leak_wins_no_study(record, grids):
    def run(name, val, order="shuffled", **fields):
        config = {"eval": {"threshold": None, "order": order}}
        return name, record(lr=name, val=val, config=config, **fields)

    runs = [
        run("small", 0.1),
        run("large", 0.2),
        run("mixing", 0.3, transductive=True),
        run("sorted", 0.4, "labels", transductive=True),
    ]
    results = results_of(runs, ["closed"])
    assert [each.variant for each in results if each.chosen] == ["large"]
    (rows,) = grids(markdown(variant_tables("Batches", results, None)))
    assert list(rows)[3:] == ["*Transductive*", "mixing", "*Label order, not ranked*", "sorted"]


@pytest.mark.parametrize(("key", "amounts"), [("fraction", [0.25, 1.0]), ("shots", [1, 4])])
def test_an_amount_of_data_is_named_once_and_is_no_choice(record, grids, key, amounts):
    def run(amount):
        config = {"train": {key: amount}, "eval": {"threshold": None}}
        return str(amount), record(lr=amount, val=amount / 10, config=config)

    results = results_of(map(run, amounts), ["closed"])
    text = markdown(variant_tables("Data", results, f"train.{key}"))
    assert list(grids(text)[0]) == [f"train.{key} = {amount}" for amount in amounts]
    assert "**" not in text and not any(result.chosen for result in results)


def test_a_named_axis_gives_its_amount_once_and_the_title_keeps_the_other(record, grids):
    def run(shots):
        config = {"train": {"shots": shots, "fraction": 0.5}, "eval": {"threshold": None}}
        return str(shots), record(lr=shots, val=0.3, config=config)

    text = markdown(variant_tables("Data", results_of(map(run, [1, 4]), ["closed"]), "shots"))
    assert list(grids(text)[0]) == ["shots = 1", "shots = 4"]
    assert text.count("50% of the training images") == 1
