"""Properties of the protocol, the rig file and calibrations, on inputs that Hypothesis draws from a fixed seed."""

import json
import math

import msgspec
import numpy as np
import pytest
from helpers import dealer, eventually, pipeline_of, serving, write_rig
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from wire import MESSAGES, SHAPE, checked_reply

from holoserve.clients import Client, HoloserveError
from holoserve.pipeline import Pipeline, Rig, load_rig
from holoserve.pipeline.rig_file import rig_text, save_changes
from holoserve.protocol.messages import as_request, decode_header


def seeded(examples):
    return settings(
        max_examples=examples, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )


EDGES = st.sampled_from([0, 1, -1, 2, 3, 16, 255, 10**4, 2**31, 2**64, 10**400, 1e-320, 1e-9, 1e15, 1e308, "", "auto"])
SCALARS = st.none() | st.booleans() | EDGES | st.integers(-9, 99) | st.floats(-99, 99) | st.text(max_size=4)
JUNK = SCALARS | st.recursive(
    SCALARS, lambda one: st.lists(one, max_size=3) | st.dictionaries(st.text(max_size=3), one, max_size=2)
)


@st.composite
def altered(draw, value):
    """With one value, at any depth, dropped or replaced."""
    if not isinstance(value, dict | list | tuple) or not value or draw(st.integers(0, 9)) == 0:
        return draw(JUNK)
    changed = dict(value) if isinstance(value, dict) else list(value)
    place = draw(st.sampled_from(list(value)[::-1] if isinstance(value, dict) else range(len(value))))
    if draw(st.integers(0, 9)) == 0:
        del changed[place]
    else:
        changed[place] = draw(altered(value[place]))
    return changed


@pytest.fixture
def address():
    with serving(pipeline_of(SHAPE, slm={"settle_ms": 0})) as address:
        yield address


@seeded(1500)
@given(st.data())
def test_any_header_gets_one_reply_and_a_refused_one_changes_nothing(address, client, data):
    header, payload = data.draw(st.sampled_from(MESSAGES))
    text = json.dumps(data.draw(st.just(header) | altered(header) | altered(header))).encode()
    client.blank()
    client.resume()
    before = eventually(lambda: (status := client.status())["frames"]["in_flight"] == 0 and status)
    with dealer(address, rcvtimeo=60_000) as socket:
        if not checked_reply(socket, text, payload)["ok"]:
            after = client.status()
            assert [after[key] for key in ("frames", "rig")] == [before[key] for key in ("frames", "rig")]


def decode_request(text):
    return as_request(decode_header(memoryview(text))[0])


@seeded(300)
@given(st.sampled_from(MESSAGES).flatmap(lambda message: altered(message[0])))
def test_a_request_that_is_read_is_written_as_one_that_reads_the_same(header):
    try:
        request = decode_request(json.dumps(header).encode())
    except HoloserveError as error:
        assert error.code in ("bad_json", "bad_version", "unknown_op", "bad_request")
    else:
        assert decode_request(msgspec.json.encode(request)) == request


@seeded(50)
@given(arrays(np.uint8, SHAPE), st.lists(st.integers(0, math.prod(SHAPE)), max_size=6))
def test_levels_split_anywhere_come_back(address, client, levels, cuts):
    header = json.dumps({"v": 1, "op": "show", "kind": "levels", "shape": SHAPE, "dtype": "uint8"}).encode()
    with dealer(address) as socket:
        assert checked_reply(socket, header, *np.split(levels.ravel(), sorted(cuts)))["state"] == "presented"
    assert (client.snapshot() == levels).all()


def each_laser(entry):
    return st.just([]) | st.lists(entry, min_size=3, max_size=3)


def some_of(**keys):
    return st.fixed_dictionaries({}, optional=keys)


RESPONSES = st.builds(
    lambda gains, stroke, sign: (
        sign
        * stroke
        * np.interp(np.arange(256), np.linspace(0, 255, len(gains) + 1), np.cumsum([0, *gains]) / sum(gains))
    ),
    st.lists(st.floats(0.3, 1), min_size=1, max_size=8),
    st.floats(6.4, 12),
    st.sampled_from([1, -1]),
)
STATED = st.just({}) | st.fixed_dictionaries({"max_phase_pi": st.floats(1.5, 4)})
STATED |= RESPONSES.map(lambda radians: {"rows": list(enumerate(radians.tolist()))[::15]})
CALIBRATIONS = some_of(
    lut=each_laser(STATED),
    zernike=each_laser(st.lists(st.floats(-3, 3), max_size=8)),
    crosstalk_rms_px=each_laser(st.tuples(st.floats(0, 0.7), st.floats(0, 0.7))),
)
LIVE = {
    "slm": some_of(settle_ms=st.floats(0, 5000), flip_x=st.booleans(), flip_y=st.booleans(), invert=st.booleans()),
    "steering": some_of(x_deg=st.floats(-1, 1), y_deg=st.floats(-1, 1)),
    "calibration": CALIBRATIONS,
}
RIGS = some_of(
    **LIVE,
    optics=some_of(iris=st.none() | st.floats(0.01, 1.35), eyepiece_mm=st.none() | st.floats(1, 99)),
    colour=some_of(only=st.sampled_from(["all", "red"]), gain=each_laser(st.floats(0, 1))),
    encoder=some_of(name=st.sampled_from(["dpm", "orap"]), refine=st.integers(0, 100)),
    idle=some_of(name=st.sampled_from(["f", "lens"]), dioptres=st.floats(-1e4, 1e4)),
).map(lambda sections: Rig().merged(**sections))


@seeded(100)
@given(RIGS, RIGS, st.text(st.characters(categories=["L", "N", "P", "S"]), max_size=20))
def test_any_rig_saved_over_any_other_loads_as_itself_and_keeps_the_comments(tmp_path, before, after, comment):
    (path := tmp_path / "rig.toml").write_text(f"# {comment}\n{rig_text(before)}", "utf-8")
    assert load_rig(path) == before
    save_changes(path, before, after)
    assert load_rig(path) == after and path.read_text("utf-8").startswith(f"# {comment}\n")


@seeded(300)
@given(RIGS.map(rig_text), st.data())
def test_a_mistyped_rig_file_is_a_rig_or_an_error_that_names_it(tmp_path, text, data):
    lines = text.splitlines()
    at = data.draw(st.integers(0, len(lines) - 1))
    value = JUNK.map(json.dumps) | st.sampled_from(["nan", "inf", "1979-05-27", "07:32:00", "{a = 1}"])
    lines[at] = data.draw(st.text(max_size=9) | value.map(lambda one: f"{lines[at].partition('=')[0]}= {one}"))
    (path := tmp_path / "rig.toml").write_text("\n".join(lines), "utf-8")
    try:
        rig = load_rig(path)
    except HoloserveError as error:
        assert error.code == "bad_rig" and "rig.toml" in error.message
    else:
        assert Rig().merged(**json.loads(msgspec.json.encode(rig))) == rig


RADIANS = st.integers(0, 2**32).map(lambda seed: np.random.default_rng(seed).uniform(-40, 40, SHAPE))


@seeded(60)
@given(RESPONSES, RADIANS, RADIANS)
def test_a_panel_with_any_table_and_flatness_gives_the_phase_asked_for(tmp_path, response, flatness, asked):
    np.savetxt(tmp_path / "lut.csv", np.column_stack([np.arange(256), response]), ["%d", "%.6f"], ",")
    np.save(tmp_path / "flat.npy", flatness[0])
    rig = load_rig(
        write_rig(tmp_path, (1, *SHAPE[1:]), more='[calibration]\nlut = ["lut.csv"]\nwavefront = ["flat.npy"]')
    )
    light = np.exp(1j * (response[Pipeline(rig, "cpu").encode("phase", asked[0])] - flatness[0] - asked[0]))
    assert np.abs(np.angle(light / light.mean())).max() < 0.6 * np.abs(np.diff(response)).max() + 0.003


@seeded(25)
@given(st.fixed_dictionaries(LIVE), RADIANS, RADIANS)
def test_a_calibration_gives_the_same_levels_over_the_wire_read_back_and_saved(tmp_path, sections, flatness, asked):
    sections["calibration"] |= {"wavefront": [flatness[0], "", flatness[2]]}
    path = write_rig(tmp_path, SHAPE)
    try:
        expected = (pipeline := Pipeline(load_rig(path), "cpu")).reconfigured(sections).encode("phase", asked)
    except HoloserveError as error:
        assert "black" in error.message
        reject()
    with serving(pipeline, rig_file=path) as address, Client(address) as client:
        client.configure(**sections)
        client.show_phase(asked)
        sent = client.snapshot()
        client.configure(calibration=client.calibration()["rig"]["calibration"])
        client.show_phase(asked)
        assert (client.snapshot() == sent).all() and (sent == expected).all()
        client.save()
    assert (Pipeline(load_rig(path), "cpu").encode("phase", asked) == sent).all()
