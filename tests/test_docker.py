"""What can be checked of the images with no engine. test_install builds and runs their files."""

import re
import subprocess
import sys

import pytest
from helpers import ROOT
from ruamel.yaml import YAML

from holoserve.cli.parser import build_parser
from holoserve.server.network.shared_memory import POOL_BYTES

COMPOSE, DOCKERFILE = ROOT / "docker/compose.yaml", (ROOT / "docker/Dockerfile").read_text()


def test_the_compose_file_follows_the_specification():
    subprocess.run([sys.executable, "-m", "check_jsonschema", "--builtin-schema", "compose-spec", COMPOSE], check=True)


@pytest.mark.parametrize("name", ["cpu", "gpu"])
def test_a_service_is_private_unprivileged_and_has_room_for_the_pool(name):
    with_defaults = re.sub(r"\$\{\w+:-(.*?)\}", r"\1", COMPOSE.read_text())
    service = YAML(typ="safe").load(with_defaults)["services"][name]
    port = build_parser().parse_args(service["command"].split()).bind.rpartition(":")[2]
    assert service["ports"] == [f"127.0.0.1:5555:{port}"] and int(service["user"]) > 0
    assert int(service["shm_size"].removesuffix("mb")) * 2**20 > POOL_BYTES
    assert f"FROM runtime AS {service['build']['target']}\n" in DOCKERFILE


def test_the_images_have_the_system_packages_that_the_demo_is_tested_with():
    packages = re.search(r"^packages=\((.*)\)", (ROOT / "scripts/run.sh").read_text(), re.MULTILINE)[1]
    assert set(packages.split()) - {"python3-venv"} <= set(DOCKERFILE.split())  # the base image has its own Python
