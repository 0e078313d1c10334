import contextlib
import os

# As the command does. Idle threads would otherwise spin on the cores that the other tests need.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # there is a worker for each core already

import pytest
from helpers import BACKENDS, chosen, make_pipeline, serving

from holoserve.clients import Client
from holoserve.models.backends.cuda import why_no_gpu
from holoserve.models.networks.tensorrt_engine import installed_module

with contextlib.suppress(ImportError):
    import av  # noqa: F401  # before any test loads OpenCV, or it couldn't copy a screen


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (cause := why_no_gpu()):
        pytest.skip(f"needs a GPU: {cause}")


def backend_fixture(*names):
    """Runs a test once for each backend, which `make_pipeline` then uses."""

    @pytest.fixture(params=[pytest.param(name, marks=[] if "cpu" in name else pytest.mark.gpu) for name in names])
    def fixture(request, monkeypatch):
        if request.param == "tensorrt" and not installed_module():
            pytest.skip("TensorRT is not installed")
        monkeypatch.setitem(chosen, "backend", request.param)
        return request.param

    return fixture


each_backend = backend_fixture(*(name for name in BACKENDS if name != "tensorrt"))  # it runs only the network
each_gpu_backend = backend_fixture("cuda", "cuda-torch-alone", "tensorrt")
cpu_and_cuda = backend_fixture("cpu", "cuda")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["HOLOSERVE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def pipeline():
    return make_pipeline((3, 120, 200))


@pytest.fixture
def address(pipeline):
    with serving(pipeline) as address:
        yield address


@pytest.fixture
def client(address):
    with Client(address, timeout_s=30) as client:
        yield client
