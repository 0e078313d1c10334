"""A new encoder, kind of frame, display or camera is one file and one line, here added to a copy of the source."""

import os
import shutil
import subprocess
import sys

from helpers import ROOT

ENCODER = """
from holoserve.models.near_field import IdealChannel, NearFieldEncoder

def build(rig, lasers, own_files, backend):
    def phase_alone(field, gain, out):
        backend.kernels.far_field.store_radians((field * gain).angle(), out)

    channels = [IdealChannel(laser, phase_alone, None) for laser in lasers]
    return NearFieldEncoder(backend.kernels, channels, rig.optics.infinity_mm), {"runtime": backend.kernels.runtime}
"""
FRAME = """
from holoserve.pipeline.frames.frame import Hologram

class Grey(Hologram, kind="grey"):
    @classmethod
    def admit(cls, source, options, reception):
        return cls(reception.on_device(source))

    def store(self, reception, stream, levels, fault):
        levels.fill_(self.array[0, 0])
"""
DISPLAY = """
from holoserve.server.displays.display import Display

class Printer(Display):
    def swap(self, levels):
        print("shown", levels.unique().tolist(), flush=True)
"""
CAMERA = """
import numpy as np

class Dark:
    def __init__(self, which): self.side = int(which)
    def capture(self): return np.zeros((self.side, self.side), np.float32)
    def scale_exposure(self, factor): pass
    def close(self): pass
"""
ADDITIONS = [
    ("pipeline/kinoform.py", ENCODER, "pipeline/sections.py", "ENCODERS", '"kinoform": "kinoform:build",'),
    ("pipeline/frames/grey.py", FRAME, "protocol/kinds.py", "KINDS", '"grey": Values(("uint8",), "Send a byte."),'),
    ("server/displays/printer.py", DISPLAY, "server/displays/__init__.py", "DISPLAYS", '"text": "printer:Printer",'),
    ("calibration/cameras/dark.py", CAMERA, "calibration/cameras/__init__.py", "CAMERAS", '"dark": "dark:Dark",'),
]
USE = """
import threading
import numpy as np
from holoserve.calibration.cameras import open_camera
from holoserve.clients import Client
from holoserve.pipeline import Pipeline, Rig
from holoserve.server.server import Server

def use(address):
    try:
        with Client(address) as slm:
            slm.show("grey", np.full((1, 1), 77, np.uint8))
            slm.show_field(np.tile(np.resize([0.2j, -0.9j], 16), (16, 1)))
    finally:
        server.stop()

rig = Rig().merged(slm={"width": 16, "height": 16, "wavelengths_nm": [520]}, encoder={"name": "kinoform"})
server = Server(Pipeline(rig, "cpu"), "text", address="tcp://127.0.0.1:*")
server.run(lambda address: threading.Thread(target=use, args=[address]).start())
print("captured", open_camera("dark:3", None).capture().shape)
"""


def test_each_addition_works_through_a_server(tmp_path):
    source = tmp_path / "holoserve"
    source.mkdir()
    for package in (marker.parent for marker in ROOT.glob("*/__init__.py")):
        shutil.copytree(package, source / package.name)  # with its compiled kernels
    for path, content, table_path, table, line in ADDITIONS:
        (source / path).write_text(content)
        text = (source / table_path).read_text("utf-8")
        (source / table_path).write_text(text.replace(f"{table} = {{", f"{table} = {{{line}"), "utf-8")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", USE], env=environment, capture_output=True, text=True, timeout=250)
    assert "shown [77]\nshown [0, 128]\n" in result.stdout and "captured (3, 3)" in result.stdout, result
