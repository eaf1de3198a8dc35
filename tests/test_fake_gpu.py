"""Each method trains, caches, resumes and is scored on a device that is as strict as CUDA."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils import backend_registration

from czsl_bench import list_available

METHODS = [i["name"] for i in list_available("methods") if i["plugin"] == "builtin-methods"]
AUGMENTED = ["perspective", "crop"]

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
        reason="this torch can't make a device in Python",
    ),
]


@pytest.fixture(scope="module")
def found(toy_folder, tmp_path_factory):
    out, script = tmp_path_factory.mktemp("fake"), Path(__file__).with_name("fake_gpu_work.py")
    subprocess.run([sys.executable, script, toy_folder, out, *METHODS], check=True, timeout=1200)
    return json.loads((out / "found.json").read_text())


@pytest.mark.parametrize("case", METHODS + AUGMENTED)
def test_an_interrupted_run_finishes_on_the_device(case, found):
    assert found[case].get("error") is None
    assert found[case]["device"] == "fake"
    assert found[case]["resumed_from_step"] == (3 if found[case]["trains"] else 0)


def test_only_the_transport_solver_makes_a_step_wait_for_the_device(found):
    waiting = {case: each["waits"] for case, each in found.items() if each.get("waits")}
    assert list(waiting) == ["ade"]
    assert all("transport.py" in place for place in waiting["ade"])


def test_a_tensor_that_is_left_on_the_cpu_fails(found):
    assert "one is on the CPU" in found["left behind"]["error"]
