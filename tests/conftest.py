import gc

import pytest
import torch

torch.set_num_threads(1)  # tiny models only lose by more


def pytest_collection_finish():
    gc.freeze()  # each run ends with a collection, which would otherwise walk all of torch


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """No test reads or fills the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CZSL_BENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("CZSL_BENCH_DATA", raising=False)
        yield


@pytest.fixture(scope="session")
def toy_folder(tmp_path_factory):
    """A small dataset in the standard layout. Copy it before changing it."""
    from czsl_bench.data.toy import write_toy_dataset

    return write_toy_dataset(tmp_path_factory.mktemp("data") / "toy")


@pytest.fixture(params=["tiny-clip", "tiny-siglip"])
def tiny(request):
    """The name of each tiny backbone in turn."""
    return request.param
