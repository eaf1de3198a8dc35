import gc

import pytest
import torch

torch.set_num_threads(1)  # tiny models only lose by more

# These files have fixtures that take long. An idle worker takes the last tests of another, so a
# file that comes first is not split, and its fixtures are made once.
FIRST = ("test_fake_gpu.py", "test_processes.py", "test_resume.py", "test_example_paper.py")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in FIRST)


@pytest.fixture(autouse=True)
def _short_collections():
    """Each run ends with a collection, which would otherwise walk every library and fixture."""
    gc.collect()
    gc.freeze()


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
