import pytest


@pytest.fixture(autouse=True)
def _results(record, save):
    def mine(code, day, **fields):
        started = f"2025-01-0{day}T00:00:00+00:00"
        return record("mine", code_hash=code, started=started, **fields)

    runs = [mine("abc1", 1, auc=0.1), mine("abc1", 2, auc=0.1, seed=1), mine("abc0", 3, auc=0.3)]
    upgraded = [
        record(seed=seed, code_hash=code) for seed, code in enumerate(["earlier", "released"])
    ]
    save("results/runs.json", runs + upgraded)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], {"mine": "1"}),
        (["--code", "abc1"], {"mine": "2"}),
        (["--code", "abc0,abc1"], {"mine (code abc0)": "1", "mine (code abc1)": "2"}),
    ],
)
def test_seeds_of_two_codes_never_mix_and_an_upgrade_is_no_other_code(
    command, grids, arguments, expected
):
    closed, _ = grids(command(*arguments)[1])
    assert {label: cells[0] for label, cells in closed.items()} == expected | {"csp": "2"}


def test_the_other_codes_are_named(command):
    assert "newest code, abc0. `leaderboard --code` shows another: abc1." in command()[2]


@pytest.mark.parametrize(("prefix", "choices"), [("abc", "abc0, abc1."), ("x", "abc1, released.")])
def test_a_prefix_must_fit_one_code(command, prefix, choices):
    status, _, err = command("--code", prefix)
    assert status == 2 and choices in err
