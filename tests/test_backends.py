"""What can be proved of the GPU backends with no GPU, on the real libraries."""

import logging
from dataclasses import fields, replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from helpers import ENCODERS, ROOT, STEERED, make_pipeline, modelled_psnr, refused, rig_of, run, write_rig
from kernel_checks import real_panels
from onnx_files import tiny_model
from physics import field_of, field_psnr, scene, text

from holoserve.models.backends.backend import Backend
from holoserve.models.backends.cuda import why_no_gpu
from holoserve.models.kernels.definitions import FarField, NearField, RealPanel, Stage, torch_kernels
from holoserve.models.networks.onnx_model import OnnxModel, shipped_panel_model
from holoserve.models.networks.panel_network import PanelInputs
from holoserve.models.networks.tensorrt_engine import installed_library
from holoserve.models.networks.torch_graph import TorchGraph
from holoserve.models.training.checkpoint import TrainingRun
from holoserve.models.training.export import export
from holoserve.models.training.recipes import Recipe
from holoserve.optics.beam import CPU
from holoserve.pipeline import Pipeline, Rig

SHIPPED = sorted((ROOT / "models/weights").glob("iris-*.onnx"))
each_shipped = pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
SMALL = Rig().merged(slm={"width": 128, "height": 96})
PROBED = Rig().merged(slm={"width": 64, "height": 48})
TYPICAL = PROBED.merged(slm={"wavelengths_nm": [520]}, calibration={"panel": "typical"})
without_gpu = pytest.mark.skipif(not why_no_gpu(), reason="there is a GPU")


class OnProbation(Backend):
    """On the CPU, but under a name that has to pass the probe. It has torch's kernels, but for the stages given."""

    name = "trial"

    def __init__(self, **stages):
        super().__init__(torch_kernels)
        self.kernels = replace(self.kernels, **{name: stage(CPU) for name, stage in stages.items()})


class FromTheGraph(OnProbation):
    """A real panel's network by the route that TensorRT takes, with torch for the engine."""

    def panel_network(self, model, inputs, panel):
        return self.kernels.real_panel.network_from(TorchGraph, model.given(inputs), panel), "the graph"


@pytest.fixture
def tensorrt():
    pytest.importorskip("tensorrt_rtx")
    return installed_library()


@each_shipped
def test_tensorrt_builds_every_shipped_model(tensorrt, path):
    assert len(tensorrt.cached(OnnxModel(path), (1080, 1920), "any", bytes)) > 10_000


def test_tensorrt_builds_the_real_panels_model_for_each_panel(tensorrt, tmp_path, monkeypatch):
    monkeypatch.setenv("HOLOSERVE_CACHE", str(tmp_path))
    for panel in real_panels((1080, 1920)):
        model = shipped_panel_model().given(PanelInputs.of(panel, torch.tensor([[0.5, 0]])))
        assert len(tensorrt.cached(model, panel.shape, "any", bytes)) > 10_000
    assert len(list(tmp_path.iterdir())) == 2


def test_an_engine_is_cached_by_content_shape_and_gpu_and_built_again_if_damaged(
    tensorrt, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("HOLOSERVE_CACHE", str(tmp_path / "cache"))
    caplog.set_level(logging.INFO)

    def builds(path, shape=(64, 64), gpu="one", load=bytes):
        caplog.clear()
        assert tensorrt.cached(OnnxModel(path), shape, gpu, load)
        return "Building" in caplog.text

    model = tiny_model(tmp_path / "my.onnx", [("Relu", ["field"], ["light"])])
    assert builds(model) and not builds(model.rename(tmp_path / "renamed.onnx"))
    model, (engine,) = tmp_path / "renamed.onnx", (tmp_path / "cache").iterdir()
    whole = engine.read_bytes()
    for damaged in (b"", whole[:-9], whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]):
        engine.write_bytes(damaged)
        assert builds(model) and not builds(model)
    refusals = iter([None, b"loaded"])
    assert builds(model, load=lambda plan: next(refusals))
    assert builds(model, shape=(64, 68)) and builds(model, gpu="another")
    assert builds(tiny_model(model, [("Sin", ["field"], ["light"])]))


def test_tensorrt_rtx_builds_for_capture_and_refuses_an_engine_that_cannot_be_recorded(tensorrt, tmp_path, monkeypatch):
    api, flags = tensorrt._api, []
    build = api.Builder.build_serialized_network

    def watched(builder, network, config):
        flags.append(config.get_flag(api.BuilderFlag.REQUIRE_USER_ALLOCATION))
        return build(builder, network, config)

    # Only building works with no GPU, so the engine is a stand-in, with the real class's name for the question.
    context = SimpleNamespace(**{api.IExecutionContext.is_stream_capturable.__name__: lambda stream: stream != 7})
    engine = SimpleNamespace(create_execution_context=lambda: context)
    monkeypatch.setattr(api.Builder, "build_serialized_network", watched)
    monkeypatch.setattr(api, "Runtime", lambda logger: SimpleNamespace(deserialize_cuda_engine=lambda plan: engine))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "card")
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=7))
    with refused("no_backend", "CUDA graph", "--backend cuda"):
        tensorrt.load(OnnxModel(tiny_model(tmp_path / "my.onnx", [("Cos", ["field"], ["light"])])), (8, 8), CPU)
    assert flags == [True]


def test_tensorrt_names_what_it_cannot_build(tensorrt, tmp_path):
    nodes = [("Det", ["square"], ["scale"]), ("Mul", ["field", "scale"], ["light"])]
    model = OnnxModel(tiny_model(tmp_path / "odd.onnx", nodes, square=np.eye(2, dtype="f4")))
    with refused("no_backend", "odd.onnx", "--backend cuda"):
        tensorrt.cached(model, (64, 64), "any", bytes)
    with refused("bad_model", "Det", "odd.onnx", "--backend cpu"):
        TorchGraph(model, (64, 64), CPU)(torch.zeros(1, 2, 64, 64).half())


@each_shipped
def test_half_precision_costs_under_a_fifth_of_a_db(path):
    iris = OnnxModel(path).facts.iris
    rig = SMALL.merged(slm={"wavelengths_nm": [520]}, optics={"iris": iris})
    single, half = Pipeline(rig, "cpu"), Pipeline(rig, Backend(torch_kernels))
    assert half.description["runtime"] == "torch" and half.description["models"] == [path.name]
    for field in (field_of(scene(96, 128))[1:2], field_of(text(96, 128), 5)[1:2]):
        ours, theirs = (field_psnr(one.encode("field", field, full_scale=1), field, iris) for one in (half, single))
        assert ours > theirs - 0.2


@pytest.mark.parametrize("sections", [{}, STEERED], ids=["straight", "steered"])
def test_a_real_panels_graph_in_half_precision_costs_under_a_fifth_of_a_db(sections):
    """The panel is wide enough that a ramp which wasn't wrapped would lose its precision."""
    rig = TYPICAL.merged(slm={"width": 1001, "height": 41}, **sections)
    (from_the_graph := FromTheGraph()).name = "cpu"  # it is probed on a smaller panel, below
    single, half = Pipeline(rig, Backend(torch_kernels)), Pipeline(rig, from_the_graph)
    assert half.description["runtime"] == "the graph" and half.description["models"] == ["real-panel.onnx"]
    for field in (field_of(scene(41, 1001))[1:2], field_of(text(41, 1001), 5)[1:2]):
        assert modelled_psnr(half, field) > modelled_psnr(single, field) - 0.2 > 25


@pytest.mark.parametrize("name", ["paper", "paper-unet"])
def test_the_papers_networks_run_in_torch_as_in_onnx_runtime_and_build_in_tensorrt(name, tmp_path, tensorrt):
    TrainingRun.start(Recipe(name, 0.7, 0, 0)).save(tmp_path / "new.pt")
    export(tmp_path / "new.pt", tmp_path / "new.onnx")
    model, field = OnnxModel(tmp_path / "new.onnx"), torch.rand(1, 2, 40, 56)
    assert np.abs(TorchGraph(model, (40, 56), CPU)(field.half()).numpy() - model.run(field.numpy())).max() < 5e-3
    assert tensorrt.cached(model, (40, 56), "any", bytes)


def test_the_other_operators_agree_with_onnx_runtime(tmp_path):
    nodes = [
        ("SpaceToDepth", ["field"], ["deep"], {"blocksize": 2}),
        ("Slice", ["deep", "one", "end", "one"], ["most"]),
        ("Gather", ["deep", "zero"], ["first"], {"axis": 1}),
        ("Concat", ["most", "first"], ["turned"], {"axis": 1}),
        ("ReduceMean", ["turned", "one"], ["mean"]),
        ("Constant", [], ["low"], {"value": onnx.numpy_helper.from_array(np.array(0.1, "f4"))}),
        ("Sub", ["turned", "mean"], ["centred"]),
        ("LeakyRelu", ["centred"], ["leaked"], {"alpha": 0.3}),
        ("Greater", ["turned", "low"], ["lit"]),
        ("Cast", ["lit"], ["gate"], {"to": onnx.TensorProto.FLOAT}),
        ("Clip", ["leaked", "", "low"], ["clipped"]),
        ("Add", ["clipped", "gate"], ["sum"]),
        ("BatchNormalization", ["sum", "eight", "eight", "eight", "eight"], ["normal"]),
        ("DepthToSpace", ["normal"], ["light"], {"blocksize": 2}),
    ]
    numbers = {
        "zero": np.array([0]),
        "one": np.array([1]),
        "end": np.array([99]),
        "eight": np.linspace(1, 2, 8, dtype="f4"),
    }
    model, field = OnnxModel(tiny_model(tmp_path / "mix.onnx", nodes, **numbers)), torch.randint(4, (1, 2, 8, 12)) / 3
    assert np.abs(TorchGraph(model, (8, 12), CPU)(field.half()).numpy() - model.run(field.numpy())).max() < 5e-3


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize("refine", [0, 5])
def test_the_torch_path_passes_the_probe(name, refine):
    assert Pipeline(PROBED.merged(encoder={"name": name, "refine": refine}), OnProbation()).backend.name == "trial"


class Dim(NearField):
    def auto_full_scale(self, *arguments):
        return 1.03 * super().auto_full_scale(*arguments)


class Coarse(NearField):
    def double_phase(self, field, gain, out):
        super().double_phase(field, gain, out)
        out.levels.bitwise_and_(0xF0)


class FlatWhenBlack(NearField):
    def load_planes(self, field, gain, planes):
        super().load_planes(field if field.any() else field + 0.02, gain, planes)


class Mirrored(FarField):
    def store_light(self, light, *rest):
        super().store_light(light.flip(1), *rest)


@pytest.mark.parametrize(
    ("stages", "name", "probe"),
    [
        ({"near_field": Dim}, "shuffleresnet", "photo"),
        ({"near_field": Coarse}, "dpm", "photo"),
        ({"near_field": FlatWhenBlack}, "shuffleresnet", "black"),
        ({"far_field": Mirrored}, "orap", "photo"),
    ],
)
def test_the_probe_refuses_wrong_light(stages, name, probe):
    with refused("no_backend", "wrong light", probe, "dB"):
        Pipeline(PROBED.merged(encoder={"name": name}), OnProbation(**stages))


class Weak(RealPanel):
    def start(self, field, gain, *rest):
        return super().start(field, 0.95 * gain, *rest)


class Shifted(RealPanel):
    def double_phase(self, field, *rest):
        super().double_phase(field.roll(1, 1), *rest)


class Unblurred(RealPanel):
    def sampler(self, panel):
        return replace(panel, crosstalk=None).sampler()


class Unfinished(RealPanel):
    def network(self, stages, *rest):
        return super().network(stages[:1], *rest)


class Overdriven(RealPanel):
    def store(self, drive, *rest):
        super().store(1.05 * drive, *rest)


@pytest.mark.parametrize(
    ("broken", "name", "refine"),
    [
        (Weak, "shuffleresnet", 0),
        (Shifted, "dpm", 0),
        (Unblurred, "dpm", 3),
        (Unfinished, "shuffleresnet", 0),
        (Overdriven, "shuffleresnet", 0),
    ],
)
def test_the_probe_tells_a_real_panels_broken_kernel_from_a_sound_one(broken, name, refine):
    rig = TYPICAL.merged(encoder={"name": name, "refine": refine})
    assert Pipeline(rig, OnProbation()).laser_descriptions[0]["panel"] == "typical"
    with refused("no_backend", "wrong light", "dB"):
        Pipeline(rig, OnProbation(real_panel=broken))


KERNELS = [
    (part.name, name)
    for part in fields(torch_kernels(CPU))
    if isinstance(stage := getattr(torch_kernels(CPU), part.name), Stage)
    for name, member in vars(type(stage)).items()
    if callable(member) and name != "new_field"  # which computes nothing
]
TINY = (1, 32, 48)
TRIMS = {"gain": [1, 0.7, 0.9], "offset_px": [[2, -1], [0, 0], [0, 0]], "focus_mm": [0, 0, 1]}
BITS = ["R7", "R6", "R5", "G7", "G6", "G5", "B7", "B6", "B5", "B4"]
REAL = {"calibration": {"panel": "typical"}}
RIGS = [
    (rig_of(TINY, "dpm", slm={"bits": BITS, "flip_y": True}, optics={"eyepiece_mm": 50}), OnProbation),
    (rig_of(TINY, "orap", encoder={"cycle": 2}), OnProbation),
    (rig_of(TINY, "dpm", calibration={"panel": "typical", "zernike": [[0, 0, 0, 1.5]]}), OnProbation),
    (rig_of((3, *TINY[1:]), "dpm", encoder={"refine": 1}, slm={"flip_x": True}, colour=TRIMS), OnProbation),
    (rig_of(TINY, "shuffleresnet"), OnProbation),
    (rig_of(TINY, "shuffleresnet", encoder={"refine": 1}, **REAL), OnProbation),
    (rig_of(TINY, "shuffleresnet", **REAL), FromTheGraph),
]


def tensors_in(values):
    if isinstance(values, tuple):
        return [tensor for value in values for tensor in tensors_in(value)]
    return [values] if isinstance(values, torch.Tensor) else []


def spoiled(kernel):
    """It gets a fifth of whatever it returns or writes wrong. If it makes a kernel, then that one does."""

    def broken(*arguments):
        before = [(tensor, tensor.clone()) for tensor in tensors_in(arguments)]
        result = kernel(*arguments)
        if isinstance(result, tuple) and callable(result[0]):
            return spoiled(result[0]), *result[1:]
        if callable(result) or isinstance(result, float):
            return spoiled(result) if callable(result) else 0.0
        for tensor in tensors_in(result) or [tensor for tensor, old in before if not torch.equal(tensor, old)]:
            part = tensor[..., ::5] if tensor.ndim else tensor
            part.copy_(part * 0.5)
        return result

    return broken


def show_everything(pipeline):
    """Every combination, which the probe has no time for."""
    rig, scales = pipeline.rig, (None, 0.7, "auto", "smooth")
    depths = [] if rig.encoder.name == "orap" else [{"depth_mm": np.tile(np.linspace(0, 2, 9), (9, 1))}]
    for full_scale, place in product(scales, [{}, *depths]):
        pipeline.encode("image", scene(9, 9), full_scale=full_scale, **place)
    for full_scale, field in product(scales, [np.ones(pipeline.field_shape, complex)]):
        pipeline.encode("field", field, full_scale=full_scale)
    pipeline.encode("field", np.ones((*pipeline.field_shape, 2), np.float16))
    pipeline.encode("phase", np.zeros(rig.shape))


@pytest.fixture(scope="module")
def rigs_using():
    """For each kernel, the rigs that run it. Each rig's probe must reach all that its frames do."""
    users = {kernel: [] for kernel in KERNELS}
    for rig, make in RIGS:
        backend, called = make(), set()
        for key in KERNELS:
            kernel = getattr(stage := getattr(backend.kernels, key[0]), key[1])
            setattr(stage, key[1], lambda *given, key=key, kernel=kernel, to=called: to.add(key) or kernel(*given))
        pipeline = Pipeline(rig, backend)
        probed = set(called)
        show_everything(pipeline)
        assert called == probed
        for key in called:
            users[key].append((rig, make))
    return users


@pytest.mark.parametrize("key", KERNELS, ids=".".join)
def test_the_probe_notices_each_kernel_broken_in_turn(key, rigs_using):
    assert rigs_using[key], "Add a rig that runs this kernel"
    rig, make = rigs_using[key][0]
    stage = getattr((backend := make()).kernels, key[0])
    setattr(stage, key[1], spoiled(getattr(stage, key[1])))
    with refused("no_backend", "wrong light"):
        Pipeline(rig, backend)


class Replaying(OnProbation):
    """Like a GPU, it has a graph for each piece of work and form of inputs. Number `stuck` keeps its first inputs."""

    def __init__(self, stuck=None):
        super().__init__()
        self.stuck, self.graphs = stuck, {}

    def recorder(self):
        def replay(work, inputs, output):
            key = work, *((one.shape, one.dtype) for one in inputs)
            number, first = self.graphs.setdefault(key, (len(self.graphs), [one.clone() for one in inputs]))
            return work(first if number == self.stuck else inputs, output)

        return lambda work: lambda *arguments: replay(work, *arguments)


@pytest.mark.parametrize("name", ["dpm", "orap"])
def test_the_probe_notices_each_graph_stuck_in_turn(name):
    pipeline = Pipeline(rig := rig_of(TINY, name), sound := Replaying())
    probed = len(sound.graphs)
    show_everything(pipeline)
    assert len(sound.graphs) == probed == 6  # for fields and for pictures: the meter, "auto" and a given full scale
    for stuck in range(probed):
        with refused("no_backend", "wrong light"):
            Pipeline(rig, Replaying(stuck))


def test_light_that_overflows_in_half_precision_fails_its_frame_alone(tmp_path):
    nodes = [("Mul", ["field", "large"], ["light"])]
    rig = SMALL.merged(encoder={"models": [str(tiny_model(tmp_path / "loud.onnx", nodes, large=np.float32(6e4)))]})
    pipeline, field = Pipeline(rig, Backend(torch_kernels)), field_of(scene(96, 128))
    with refused("failed", "NaN or infinity"):
        pipeline.encode("field", field, full_scale=0.5)
    assert pipeline.encode("field", field, full_scale=1).any()


@without_gpu
@pytest.mark.parametrize("name", ["cuda", "tensorrt"])
def test_a_gpu_backend_asked_for_by_name_never_runs_on_the_cpu(name, tmp_path):
    result = run("serve", "--rig", write_rig(tmp_path, (1, 32, 32)), "--display", "none", "--backend", name)
    assert result.returncode == 1 and result.stderr.count("\n") == 1
    assert all(words in result.stderr for words in (name, why_no_gpu(), "--backend cpu"))


@without_gpu
def test_auto_says_why_it_took_the_cpu():
    pipeline = Pipeline(SMALL)
    assert (pipeline.backend.name, pipeline.backend_reason) == ("cpu", why_no_gpu())
    with refused("no_backend", "auto, cpu, cuda, tensorrt"):
        Pipeline(SMALL, "gpu")
    assert torch.equal(
        pipeline.encode_on_device("image", text(9, 9)),
        torch.from_numpy(make_pipeline(SMALL.shape, "shuffleresnet").encode("image", text(9, 9))),
    )
