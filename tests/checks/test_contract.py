import pytest

from czsl_bench import list_available
from czsl_bench.checks import assert_passes

pytestmark = pytest.mark.slow

METHODS = [item["name"] for item in list_available("methods")]
# The method on the right uses the towers in the same way, and is checked on both families.
ALIKE = {
    "cge": "compcos",
    "coop": "csp",
    "dcda_prg_n": "dcda_prg",
    "dcda_rd": "dcda_prg",
    "dfsp_bif": "dfsp_t2i",
    "dfsp_i2t": "dfsp_t2i",
    "gipcol": "csp",
    "hpl": "csp",
    "tomcat_base": "tomcat",
    "vp_cmjl": "troika",
}


@pytest.mark.parametrize("name", METHODS)
def test_every_registered_method_passes_the_checks(name):
    assert_passes(name, backbone="tiny-clip")


@pytest.mark.parametrize("name", dict.fromkeys(ALIKE.get(name, name) for name in METHODS))
def test_a_method_of_each_kind_passes_them_on_siglip(name):
    assert_passes(name, backbone="tiny-siglip")
