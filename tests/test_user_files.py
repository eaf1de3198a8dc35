"""The YAML that users write is read in one way, within stated limits."""

import pytest

from czsl_bench.cli import main
from czsl_bench.config import parse_overrides
from czsl_bench.errors import ConfigError
from czsl_bench.reporting.spec import read_table_file
from czsl_bench.runtime.yaml_text import parse_yaml
from czsl_bench.studies.definition import read_study
from czsl_bench.studies.search_space import read_search

DEEP = "[" * 500 + "]" * 500
ALIASES = "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))
TOO_MUCH = {
    "deep": (f"rows: {DEEP}", "deeper than the limit of 30 levels"),
    "deep for the limit alone": ("rows: " + "[" * 40 + "]" * 40, "limit of 30 levels"),
    "its own alias": ("rows: &rows [*rows]", "limit of 30 levels"),
    "long": ("rows:\n" + "- {method: csp}\n" * 10_000, "limit of 100,000 characters"),
    "aliases of aliases": (f"a0: &a0 []\n{ALIASES}", "aliases written out"),
    "aliases of a long text": (f"a: &a {'x' * 2000}\nb: [{'*a, ' * 60}]", "aliases written out"),
}


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (path := tmp_path / "file.yaml").write_text(text, encoding=encoding)
        return path

    return save


@pytest.mark.parametrize("read", [read_study, read_search, read_table_file])
@pytest.mark.parametrize("kind", TOO_MUCH)
def test_a_file_past_a_limit_is_refused(saved, read, kind):
    text, message = TOO_MUCH[kind]
    with pytest.raises(ConfigError, match=rf"file\.yaml can't be used: .*{message}"):
        read(saved(text))


def test_a_deep_override_is_refused(capsys):
    assert main(["run", "--methods", "csp", f"train.betas={DEEP}"]) == 2
    assert "train.betas: it is nested deeper" in capsys.readouterr().err
    assert main(["run", "--methods", "csp", "device=" + "${" * 400 + "a" + "}" * 400]) == 2


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("!!bool x", "line 1 has a value that is no valid bool"),
        ("[1, !!int x]", "no valid int"),
        ("!!int ''", "no valid int"),
        ("!!float ''", "no valid float"),
        ("1:" * 200 + "1.5", "no valid float"),
        ("!!map x", "no valid map"),
        ("!!map [x]", "no valid map"),
        ("!!timestamp [x]", "expected a scalar"),
        ("!!binary aGk=", "binary"),
        ("!!set {x}", "set"),
        (r'"\UFFFFFFFF"', "too large|not in range"),
    ],
)
def test_a_value_that_cannot_be_built_is_refused(saved, value, message):
    with pytest.raises(ConfigError, match=rf"can't be used: .*({message})"):
        read_table_file(saved(f"caption: {value}"))
    with pytest.raises(ConfigError, match=rf"value of a: .*({message})"):
        parse_overrides([f"a={value}"])


def test_a_tag_that_fits_its_value_is_applied():
    assert parse_yaml("[!!str 1, !!float 1, !!bool yes]") == ["1", 1.0, True]


def test_values_are_read_as_people_mean_them():
    text = "{a: 1e-4, b: -2.5E3, off: 2026-01-31, 1.10: '${\\Delta}$', c: 1e5x, d: 010e}"
    expected = {"a": 1e-4, "b": -2500.0, "off": "2026-01-31", "1.10": "${\\Delta}$"}
    assert parse_yaml(text) == expected | {"c": "1e5x", "d": "010e"}
    assert parse_overrides(["a=1e-4", "b=[1, null]"]) == {"a": 1e-4, "b": [1, None]}


def test_a_variant_can_extend_another(saved):
    text = "methods: csp\nvariants:\n  a: &a {train.lr: 1, seed: 2}\n  b: {<<: *a, seed: 3}\n  c:"
    assert read_study(saved(text, "utf-16")).changes == {
        "a": {"train.lr": 1, "seed": 2},
        "b": {"train.lr": 1, "seed": 3},
        "c": {},
    }


def test_a_number_may_be_in_quotes(saved):
    search = "methods: csp\nsearch: {train.lr: {low: '1e-3', high: 1, step: 0.5}}\ntrials: "
    found = read_search(saved(search + '"10"'))
    assert found.trials == 10
    assert repr(found.search["train.lr"]) == "Range(low=0.001, high=1, log=False, step=0.5)"
    for wrong in ("0", "true", "2.5", "ten"):
        with pytest.raises(ConfigError, match="at trials: "):
            read_search(saved(search + wrong))
