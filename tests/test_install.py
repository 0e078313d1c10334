"""The wheel, and the demo run from it outside the checkout."""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, code_blocks, environment
from PIL import Image
from xservers import one_monitor


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """From just the files that an image is built from."""
    folder = tmp_path_factory.mktemp("wheel")
    (folder / "source").mkdir()
    for name in re.findall(r"^!(.*)", (ROOT / "docker/Dockerfile.dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / "source" / name)
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, folder / "source"], check=True
    )
    return next(folder.glob("*.whl"))


def test_the_wheel_has_every_module_and_the_weights_under_one_name(wheel):
    packages = [folder for folder in ROOT.iterdir() if (folder / "__init__.py").exists()]
    files = [
        path for folder in packages for path in folder.rglob("*") if path.suffix in (".py", ".onnx", ".typed", ".toml")
    ]
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert shipped == {f"holoserve/{path.relative_to(ROOT).as_posix()}" for path in files}
    assert "holoserve/models/weights/iris-0.70.onnx" in shipped


def test_the_client_installs_and_runs_without_torch(wheel, address, tmp_path):
    (block,) = (block for block in code_blocks("docs/remote.md", "sh") if "--no-deps" in block)
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    for line in block.splitlines():
        words = [wheel if word == "." else word for word in shlex.split(line, comments=True)[1:]]
        subprocess.run([sys.executable, "-m", "pip", "--python", python, "-q", *words], check=True)
    program = (
        "import importlib.util, numpy; from holoserve.clients import Client\n"
        f"assert not importlib.util.find_spec('torch'); print(Client({address!r}).show_image(numpy.eye(400)).state)"
    )
    assert subprocess.run([python, "-Ic", program], capture_output=True, text=True).stdout == "presented\n"


def test_the_installed_demo_saves_light_that_looks_like_its_scene(wheel, tmp_path):
    with one_monitor(1280, 720) as display:
        venv.create(tmp_path / "env")
        python = tmp_path / "env/bin/python"
        subprocess.run(
            [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", wheel], check=True
        )
        # Borrow the dependencies. A folder named in a .pth file is not searched for the checkout's own hook.
        site = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "env"}))
        (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
        for folder in (site / "holoserve").rglob("__pycache__"):  # the other tests have compiled the kernels already
            for kernel in (ROOT / folder.relative_to(site / "holoserve")).glob("*.kernel"):
                shutil.copy(kernel, folder)
        command = [python.with_name("holoserve"), "demo", "--frames", "6", "--save", "out"]
        subprocess.run(command, cwd=tmp_path, env=environment(display), check=True)
    assert len(list((tmp_path / "out").glob("*.png"))) == 18
    first, scene, light = (
        np.asarray(Image.open(tmp_path / "out" / name), float)[20:-20, 20:-20]
        for name in ("0000-scene.png", "0005-scene.png", "0005-light.png")
    )
    assert np.abs(light - scene).mean() < 6 and np.corrcoef(light.ravel(), scene.ravel())[0, 1] > 0.95
    assert np.abs(light - scene).mean() < np.abs(light - first).mean()
