import os

import pytest
from helpers import make_pipeline, serving

from holoserve.clients import Client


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
