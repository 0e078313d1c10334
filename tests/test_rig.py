import pytest
from helpers import code_blocks, refused

from holoserve.pipeline import Rig, load_rig


def load(folder, text):
    (folder / "rig.toml").write_bytes(text.encode())
    return load_rig(folder / "rig.toml")


def test_every_key_has_a_default_and_the_manuals_example_opens(tmp_path):
    assert load(tmp_path, "") == Rig()
    example = load(tmp_path, code_blocks("docs/rig.md", "toml")[0])
    assert example.sequential and example.iris == pytest.approx(0.6)  # 6.75 mm x 8 um / (200 mm x 450 nm)


def test_a_file_from_notepad_opens(tmp_path):
    assert load(tmp_path, "\ufeffversion = 1\r\n[slm]\r\nwidth = 64 # \u00b5\r\n").shape == (3, 1080, 64)


def test_a_file_with_old_line_ends_opens(tmp_path):
    assert load(tmp_path, "[slm]\rwidth = 64\r").shape == (3, 1080, 64)


def test_one_hole_serves_all_lasers():
    rig = Rig().merged(optics={"iris_diameter_mm": 7.875, "focal_length_mm": 200})
    assert [beam.iris for beam in rig.beams] == pytest.approx([0.4937, 0.6058, 0.7], abs=1e-4)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[slm]\nwidht = 5", ["widht", "width"]),
        ("[panel]", ["panel", "slm"]),
        ("slm = 3", ["slm", "width"]),
        ('[encoder]\nname = "gs"', ["gs", "shuffleresnet"]),
        ('[slm]\nwidth = "wide"', ["slm.width", "int"]),
        ("[slm]\npitch_um = 8e-6", ["slm.pitch_um", "0.5"]),
        ("[slm]\npitch_um = nan", ["slm.pitch_um"]),
        ("[slm]\nwavelengths_nm = [0.532]", ["wavelengths_nm", "200"]),
        ("[slm]\nwavelengths_nm = [638, 520]", ["one entry or three"]),
        ("[slm]\nwavelengths_nm = [450, 520, 638]", ["red, green, blue"]),
        ("[optics]\niris = 70", ["optics.iris"]),
        ("[optics]\niris_diameter_mm = 5", ["focal_length_mm"]),
        ("[optics]\niris_diameter_mm = 50\nfocal_length_mm = 100", ["Nyquist"]),
        ('[calibration]\nlut = ["a.csv"]', ["calibration.lut", "3 lasers"]),
        ("[slm\n", ["line 1", "TOML"]),
        ("version = 3\nnovelty = 1", ["newer"]),
    ],
)
def test_a_bad_rig_names_the_cause_and_the_remedy(tmp_path, text, words):
    with refused("bad_rig", "rig.toml", *words):
        load(tmp_path, text)
