"""The manual's examples. Those of the guide, other languages and installing are run beside their own tests."""

import re
import runpy
import shlex
import sys

import msgspec
import pytest
import scipy.io
from helpers import ROOT, code_blocks, pipeline_of, run, serving, write_rig
from physics import field_of, scene
from PIL import Image
from test_files import write_video

from holoserve.cli.parser import build_parser
from holoserve.clients import Client
from holoserve.pipeline import load_rig
from holoserve.protocol.keys import ServerKey
from holoserve.protocol.messages import Receipt
from holoserve.server.network.access import Access

PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "docs").rglob("*.md"))]
SHAPE = (3, 96, 128)
ADDRESS = "tcp://127.0.0.1:5555"
REMOTE = "docs/remote.md"
BRIEFLY = {"train": ["--steps", 3], "evaluate": ["--rig", "bench.toml"], "orap": ["--iterations", 3]}


def commands(page, language):
    lines = (line for block in code_blocks(page, language) for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("holoserve ")]


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving(pipeline_of((3, 1080, 1920))) as address, Client(address) as client:
        for example in (example for page in PAGES if page != REMOTE for example in code_blocks(page, "python")):
            assert ADDRESS in example or "Pipeline" in example
            before = client.status()["frames"]["accepted"]
            exec(example.replace(ADDRESS, address), {})
            assert client.status()["frames"]["accepted"] > before or ADDRESS not in example
            client.configure(encoder={"refine": 0})


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    return runpy.run_path(str(ROOT / "examples" / name))


def test_the_streaming_example_shows_every_frame(address, client, monkeypatch, capsys):
    example = run_example("stream_rgbd.py", monkeypatch, address)
    assert client.status()["frames"]["presented"] == example["FRAMES"] and "was presented" in capsys.readouterr().out


def test_the_training_example_learns_an_encoder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_example("own_encoder.py", monkeypatch, 150)
    mine, shipped = map(float, re.findall(r"scores (\S+) dB", capsys.readouterr().out))
    assert 20 < mine < shipped  # a flat phase scores about 6 dB


def test_the_guide_to_another_machine_gets_in_with_its_key(pipeline, tmp_path, monkeypatch, capsys):
    (make_keys,), (example,) = commands(REMOTE, "sh"), code_blocks(REMOTE, "python")
    assert run(*make_keys, cwd=tmp_path).returncode == 0
    monkeypatch.chdir(tmp_path / "keys")
    with serving(pipeline, access=Access(ServerKey.read(tmp_path / "keys/server.key"))) as address:
        exec(example.replace("tcp://bench-pc:5555", address), {})
    assert capsys.readouterr().out == "presented\n"


def test_the_docker_guide_sets_what_the_compose_file_reads():
    """There is no Docker here to run it with."""
    guide, compose = ((ROOT / name).read_text("utf-8") for name in ("docs/docker.md", "docker/compose.yaml"))
    assert set(re.findall(r"HOLOSERVE_\w+", guide)) == set(re.findall(r"HOLOSERVE_\w+", compose))
    (options,) = re.findall(r'HOLOSERVE_OPTIONS="(.*)"', guide)
    assert build_parser().parse_args(["serve", *options.split()]).display == "slm"


def test_the_reference_is_what_the_source_says():
    script = runpy.run_path(str(ROOT / "scripts/make_reference.py"))
    stale = [path.name for path, text in script["pages"]().items() if path.read_text("utf-8") != text]
    assert not script["undocumented"] and not stale, "Describe each argument, and run scripts/make_reference.py."


def test_the_commands_run(tmp_path):
    picture = scene(*SHAPE[1:])
    for folder in ("frames", "photos"):
        (tmp_path / folder).mkdir()
        Image.fromarray(picture).save(tmp_path / folder / "a.png")
    for name, pixels in {
        "photo.png": picture,
        "amplitude.png": picture,
        "phase.png": picture[..., 0],
        "depth.png": picture[..., 1],
        "green.bmp": picture[..., 2],
    }.items():
        Image.fromarray(pixels).save(tmp_path / name)
    scipy.io.savemat(tmp_path / "run.mat", {"U": field_of(picture), "V": field_of(picture)})
    (tmp_path / "green.csv").write_text("0,0\n255,7")
    (tmp_path / "response.json").write_text(
        re.sub(r'"height": 256', '"height": 96', (ROOT / "tests/released/2/response.json").read_text()).replace(
            '"width": 384', '"width": 128'
        )
    )
    write_video(tmp_path / "clip.mp4", [9, 99], 30)
    write_rig(tmp_path, SHAPE).rename(tmp_path / "bench.toml")
    with serving(pipeline_of(SHAPE)) as address:
        for words in (words for page in PAGES if "first-light" not in page for words in commands(page, "sh")):
            remote = ["--connect", address] * ("connect" in build_parser().parse_args(words))
            result = run(*words, *remote, *BRIEFLY.get(words[0], []), cwd=tmp_path)
            assert result.returncode == 0, (words, result.stderr)


@pytest.mark.parametrize("page", PAGES)
def test_the_rest_is_well_formed(page, tmp_path):
    """A `console` block needs hardware or never ends. Its commands are run by other tests, on X servers."""
    text = (ROOT / page).read_text("utf-8")
    assert set(re.findall(r"```(\w+)", text)) <= {"python", "sh", "console", "toml", "json", "matlab", "py", "text"}
    for words in commands(page, "console"):
        assert build_parser().parse_args(words).target
    for block in code_blocks(page, "toml"):
        (tmp_path / "rig.toml").write_text(block)
        assert load_rig(tmp_path / "rig.toml").shape
    for block in code_blocks(page, "json"):
        reply = msgspec.json.decode(block)
        assert msgspec.convert(reply, Receipt).frame if reply["ok"] else reply["error"].keys() == {"code", "message"}
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        linked = ((ROOT / page).parent / target) if target else ROOT / page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}, anchor
