"""How levels get from the backend's device into the window's texture."""

import logging
from typing import Any

import torch
from pyglet import gl
from torch import Tensor

from holoserve.protocol.errors import HoloserveError
from holoserve.server.displays.canvas import Canvas

log = logging.getLogger(__name__)


class HostCopy:
    name = "host copy"

    def __init__(self, canvas: Canvas, like: Tensor) -> None:
        self._canvas = canvas
        self._pinned = torch.empty(like.shape, dtype=torch.uint8, pin_memory=True) if like.is_cuda else None

    def upload(self, levels: Tensor) -> None:
        self._canvas.upload((levels if self._pinned is None else self._pinned.copy_(levels)).numpy())

    def close(self) -> None:
        pass


def _checked(result: tuple[Any, ...]) -> Any:
    """The driver's calls return their error, and then what was asked for."""
    if result[0]:
        raise HoloserveError("no_screen", f"CUDA can't write to the window's texture: {result[0].name}")
    return result[-1]


class Interop:
    name = "CUDA-OpenGL interop"

    def __init__(self, canvas: Canvas) -> None:
        from cuda.bindings import driver  # in the cuda extra

        self._driver = driver
        torch.cuda.current_stream().synchronize()  # gives this thread CUDA's context
        discard = driver.CUgraphicsRegisterFlags.CU_GRAPHICS_REGISTER_FLAGS_WRITE_DISCARD
        self._resource = _checked(driver.cuGraphicsGLRegisterImage(canvas.texture, gl.GL_TEXTURE_2D, discard))

    def upload(self, levels: Tensor) -> None:
        driver, stream = self._driver, torch.cuda.current_stream()
        _checked(driver.cuGraphicsMapResources(1, self._resource, stream.cuda_stream))
        try:
            copy = driver.CUDA_MEMCPY2D()
            copy.srcMemoryType, copy.srcDevice = driver.CUmemorytype.CU_MEMORYTYPE_DEVICE, levels.data_ptr()
            copy.dstMemoryType = driver.CUmemorytype.CU_MEMORYTYPE_ARRAY
            copy.dstArray = _checked(driver.cuGraphicsSubResourceGetMappedArray(self._resource, 0, 0))
            copy.srcPitch = copy.WidthInBytes = levels.shape[2]
            copy.Height = levels.shape[0] * levels.shape[1]
            _checked(driver.cuMemcpy2DAsync(copy, stream.cuda_stream))
        finally:
            _checked(driver.cuGraphicsUnmapResources(1, self._resource, stream.cuda_stream))

    def close(self) -> None:
        self._driver.cuGraphicsUnregisterResource(self._resource)


def best_route(canvas: Canvas, like: Tensor) -> HostCopy | Interop:
    """Interop if it carries random levels exactly. The texture is left holding anything, so upload before drawing."""
    host_copy = HostCopy(canvas, like)
    host_copy.upload(like)  # gives the texture its size
    if not like.is_cuda:
        return host_copy
    try:
        interop, trial = Interop(canvas), torch.randint(256, like.shape, dtype=torch.uint8)
        interop.upload(trial.to(like.device))
        if (canvas.download() == trial.numpy()).all():
            return interop
        interop.close()
        cause = "CUDA's writes to the window's texture don't arrive intact"
    except (ImportError, HoloserveError) as error:
        cause = str(error)
    log.info("Levels go to the screen through the host, as the display may be on another GPU (%s).", cause)
    return host_copy
