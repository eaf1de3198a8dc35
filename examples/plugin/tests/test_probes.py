from czsl_bench.checks import assert_passes


def test_probes_passes_the_checks():
    assert_passes("probes")
