import pytest

from czsl_bench import list_available
from czsl_bench.checks import assert_passes

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", [item["name"] for item in list_available("methods")])
def test_every_registered_method_passes_the_checks(name, tiny):
    assert_passes(name, backbone=tiny)
