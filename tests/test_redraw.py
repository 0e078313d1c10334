"""Encoding the frame on the panel again, and never when that would be wrong light."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import ask, dealer, eventually, make_pipeline, pipeline_of, refused, run, serving
from physics import field_of, random_levels, scene
from PIL import Image

from holoserve.clients import Client
from holoserve.protocol.segments import map_segment

SHAPE = (3, 120, 200)
PICTURE = scene(120, 200)
FIELD = field_of(PICTURE).astype(np.complex64)
STEERED = {"steering": {"x_deg": 0.4}}


def steered(kind, array, shape=SHAPE, **options):
    return pipeline_of(shape, **STEERED).encode(kind, array, **options)


@pytest.mark.parametrize("shared_memory", [True, False])
def test_each_kind_is_encoded_again_even_after_its_sender_has_left(address, client, shared_memory):
    for kind, array, options in [
        ("field", FIELD, {"full_scale": 0.8}),
        ("image", PICTURE, {"depth_mm": np.broadcast_to(np.linspace(2, 9, 200), (120, 200)), "bottom_up": True}),
        ("phase", np.angle(FIELD), {}),
    ]:
        client.configure(steering={"x_deg": 0})
        with Client(address, shared_memory=shared_memory, name="sender") as sender:
            sender.show(kind, array, **options)
        eventually(lambda: len(client.status()["clients"]) == 1)
        before = client.snapshot()
        client.configure(steering={"x_deg": 0.2})
        assert (client.snapshot() == before).all()
        client.configure(steering={"x_deg": 0.3}, redraw=True)
        client.configure(**STEERED, redraw=True)
        assert (client.snapshot() == steered(kind, array, **options)).all() and (client.snapshot() != before).any()
        assert client.status()["last_frame"]["sender"].startswith("sender (pid")


def test_the_new_rig_decides_what_the_input_means(client):
    client.configure(optics={"eyepiece_mm": 50})
    client.show_image(PICTURE, depth_dioptres=np.ones((120, 200)))
    client.configure(optics={"infinity_mm": 4}, redraw=True)
    assert (client.snapshot() == pipeline_of(SHAPE).encode("image", PICTURE, depth_mm=np.full((120, 200), 6.5))).all()
    client.show_field(FIELD)
    before = client.snapshot()
    with refused("not_redrawn", "in force", "(3, 120, 200)"):
        client.configure(encoder={"name": "orap", "start": "smooth"}, redraw=True)
    assert client.status()["encoder"]["name"] == "orap" and (client.snapshot() == before).all()
    client.configure(encoder={"name": "dpm"}, **STEERED, redraw=True)
    assert (client.snapshot() == steered("field", FIELD)).all()


def test_patterns_and_the_idle_pattern_are_redrawn():
    with serving(pipeline_of(SHAPE, idle={"name": "f"})) as address, Client(address) as client:
        for x_deg, name in [(0.4, "idle"), (-0.2, "vortex")]:
            client.configure(steering={"x_deg": x_deg}, redraw=True)
            redrawn = client.snapshot()
            client.show_pattern(name)
            assert (client.snapshot() == redrawn).all()
            client.show_pattern("vortex")


def test_black_stays_black_and_a_held_panel_is_left_alone(client, address):
    def stays(**settings):
        before = client.snapshot(), client.status()["frames"]
        client.configure(**settings or {"steering": {"x_deg": np.random.uniform(0.1, 0.4)}}, redraw=True)
        return (client.snapshot() == before[0]).all() and client.status()["frames"] == before[1]

    assert stays(idle={"name": "grating"})
    for darken in (client.blank, lambda: client.show_pattern("black"), client.stop):
        client.show_field(FIELD)
        darken()
        assert stays()
    client.resume()
    assert stays()
    holder = Client(address)
    with refused("hold_lost"), holder.hold(blank_if_lost=True):
        holder.show_field(FIELD)
        shown = client.snapshot()
        with refused("held"):
            client.configure(**STEERED, redraw=True)
        assert (client.snapshot() == shown).all()
        holder.close()
        eventually(lambda: not client.status()["held"])
    eventually(lambda: client.status()["last_frame"]["kind"] == "black")
    assert stays()
    holder.close()


@pytest.mark.parametrize("interruption", ["stop", "hold"])
def test_a_stop_or_a_hold_wins_over_a_redraw_that_is_waiting(client, address, pipeline, interruption):
    opened, render = threading.Event(), pipeline.render
    pipeline.render = lambda *arguments: opened.wait(30) and render(*arguments)
    client.show_field(FIELD, wait="accepted")
    with Client(address) as other, ThreadPoolExecutor() as pool, dealer(address) as holder:
        redrawing = pool.submit(other.configure, **STEERED, redraw=True)
        eventually(lambda: (status := client.status())["revision"] == 1 and not status["configuring"])
        if interruption == "stop":
            client.stop()
            opened.set()
            redrawing.result()
        else:
            holder.send_json({"v": 1, "op": "hold"})
            eventually(lambda: client.status()["held"])
            opened.set()
            with refused("not_redrawn", "holds the panel"):
                redrawing.result()
        assert client.status()["frames"]["accepted"] == 1 + (interruption == "stop")


def test_a_sequence_is_not_redrawn_as_the_frame_before_it(client):
    client.show_field(FIELD)
    client.upload("levels", [random_levels(SHAPE)])
    client.play()
    client.played()
    with refused("not_redrawn", "sequence"):
        client.configure(**STEERED, redraw=True)
    assert (client.snapshot() == random_levels(SHAPE)).all()


def test_memory_that_the_client_has_reused_is_never_read(client, address):
    array = client.shared_array(SHAPE, np.complex64)
    array[...] = FIELD
    client.show_field(array)
    array[...] = 1
    client.configure(**STEERED, redraw=True)
    assert client.transport == "in_place" and (client.snapshot() == steered("field", FIELD)).all()

    client.show_field(FIELD[::-1])
    with refused("not_finite"):  # which is written to shared memory, and never shown
        client.show_field(FIELD * np.nan)
    client.upload("field", [FIELD])
    client.configure(redraw=True)
    assert (client.snapshot() == steered("field", FIELD[::-1])).all()

    with dealer(address) as raw:
        show = {"v": 1, "op": "show", "kind": "field", "shape": SHAPE, "dtype": "complex64"}
        for ending in ("release", "overwrite"):
            slot = ask(raw, {"v": 1, "op": "lease", "nbytes": FIELD.nbytes})["slot"]
            memory = map_segment(slot, FIELD.nbytes)[1].view(np.complex64)
            memory[:] = FIELD.ravel()
            assert ask(raw, show | {"slot": slot})["busy_slots"] == [slot]
            assert ending != "release" or ask(raw, {"v": 1, "op": "release"})["ok"]
            memory[:] = np.nan
            if ending == "release":
                client.configure(redraw=True)
            else:
                assert not ask(raw, show | {"slot": slot})["ok"]
                with refused("not_redrawn", "written over"):
                    client.configure(redraw=True)
            assert (client.snapshot() == steered("field", FIELD)).all()


def test_a_stream_of_large_shared_arrays_is_not_copied_and_says_so(monkeypatch):
    shape = 1, 384, 400
    monkeypatch.setattr("holoserve.server.network.latest.STREAM_GAP_S", 1)
    with serving(make_pipeline(shape)) as address, Client(address) as client:
        array = client.shared_array(shape, np.complex64)
        array[...] = 0.5
        for _ in range(2):
            client.show_field(array, full_scale=1)
        with refused("not_redrawn", "shared array"):
            client.configure(**STEERED, redraw=True)
        time.sleep(1)
        client.show_field(array, full_scale=1)
        array[...] = 0
        client.configure(redraw=True)
        assert (client.snapshot() == steered("field", array + 0.5, shape, full_scale=1)).all()


def test_the_command_redraws_by_default_and_sets_one_lasers_trim(client, address, tmp_path):
    def configure(*words):
        result = run("configure", *words, "--connect", address)
        assert result.returncode == 0, result.stderr
        return result

    Image.fromarray(PICTURE).save(tmp_path / "in.png")
    run("send", tmp_path / "in.png", "--connect", address)
    before = client.snapshot()
    configure("colour.offset_px=[2, -1]", "colour.gain=0.5", "--laser", "green", "--no-redraw")
    assert (client.snapshot() == before).all()
    configure("colour.gain=0.25", "--laser", "blue")
    client.configure(colour={"offset_px": [[1, 1], None, None]}, redraw=True)
    colour = {"gain": [1, 0.5, 0.25], "offset_px": [[1, 1], [2, -1], [0, 0]]}
    assert (client.snapshot() == pipeline_of(SHAPE, colour=colour).encode("image", PICTURE)).all()
    with refused("bad_rig", "2 entries"):
        client.configure(colour={"gain": [None, 1]})
    client.show_field(FIELD)
    assert "in force for later frames" in configure("encoder.name=orap", "encoder.start=smooth").stderr
