import os
import signal

# Tests run side by side on small tensors, where a second thread only waits for a core. Spawned workers have one too,
# so they round as this process does. The fixture `two_threads` is for what threads could change.
os.environ["OMP_NUM_THREADS"] = "1"

import benchmarks.harness.load_torch  # noqa: F401  # isort: skip

import pytest
import torch
from hypothesis import settings

import sdnet
from sdnet.datasets.planted import planted_implicit, planted_reviews
from sdnet_core.storage.location import Location
from tests.support import BIN, SMALL, dataset_of
from tests.support.shop import write_shop

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
os.environ.pop("RAY_ADDRESS", None)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C, as would its children
# No test's JVM lives long enough to repay the optimising compiler's work.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")

# Under xdist a file stays in one process, with its fixtures. These groups are the longest, so they start first;
# and Ray's files are one group, because two clusters at once starve each other's start.
GROUPS = dict.fromkeys(["test_private_ray", "test_ray_cluster", "test_ray_tasks", "test_several_hosts"], "ray")
GROUPS |= {"test_spark_submit": "spark-submit", "test_spark_connect": "spark-connect"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: item.path.stem not in GROUPS)
        for item in items:
            item.add_marker(pytest.mark.xdist_group(GROUPS.get(item.path.stem, item.path.stem)))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def cpu_unless_marked(request, monkeypatch):
    """Equality to the bit holds on CPUs alone, so other tests do not see a GPU."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture(scope="session")
def planted():
    """Rows and words."""
    return planted_reviews(3000, vocabulary=300)


@pytest.fixture(scope="session")
def dataset(tmp_path_factory, planted):
    return dataset_of(tmp_path_factory.mktemp("dataset"), *planted)


@pytest.fixture(scope="session")
def implicit_dataset(tmp_path_factory):
    """A dataset with no ratings, and with item text and friends."""
    out = tmp_path_factory.mktemp("implicit")
    planted_implicit(Location.of(out), users=150, items=400, block_rows=64, part_rows=128)
    return out


@pytest.fixture(scope="session")
def model(tmp_path_factory, dataset):
    out = tmp_path_factory.mktemp("model")
    sdnet.train(dataset, out, epochs=2, device="cpu", **SMALL)
    return out


@pytest.fixture(scope="session")
def spark():
    from spark_jobs.session import spark_session

    # Two attempts at a task, so that a test can make one fail.
    with spark_session(master="local[2,2]") as session:
        yield session


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return write_shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)
