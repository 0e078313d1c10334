"""A window that shows an array of bytes exactly, one element to one pixel, and the routes from a device into it."""

import logging
from typing import Any

import numpy as np
import pyglet
import torch
from numpy.typing import NDArray
from pyglet import gl
from pyglet.graphics.shader import Shader, ShaderProgram
from torch import Tensor

from holoserve.protocol.errors import HoloserveError
from holoserve.server.displays.screens import Screen

# One triangle that covers the window.
_VERTEX = """#version 330 core
void main() { gl_Position = vec4(4 * (gl_VertexID & 1) - 1, 2 * (gl_VertexID & 2) - 1, 0, 1); }
"""
# The planes lie one under the other in a single texture, so that they need no packing.
_FRAGMENT = """#version 330 core
layout(origin_upper_left) in vec4 gl_FragCoord;
uniform sampler2D planes;
uniform int rows_between;
out vec4 colour;
float level(int plane) { return texelFetch(planes, ivec2(gl_FragCoord.xy) + ivec2(0, plane * rows_between), 0).r; }
void main() { colour = vec4(level(0), level(1), level(2), 1); }
"""

log = logging.getLogger(__name__)


class _Window(pyglet.window.Window):  # type: ignore[misc]  # pyglet picks the class by platform
    def _update_exclusivity(self) -> None:
        """On X11, pyglet would move the pointer into a full-screen window, and trap it there."""

    def _event_drag_enter(self, event: Any) -> None:
        """On X11, pyglet would raise for a drag that offers three types or fewer, as most do."""
        source, flags, *types = event.xclient.data.l
        if flags & 1:
            super()._event_drag_enter(event)
            return
        files = self._xdnd_atoms["text/uri-list"]
        self._xdnd_source, self._xdnd_version, self._xdnd_format = (
            source,
            flags >> 24,
            files if files in types else None,
        )

    def _event_drag_drop(self, event: Any) -> None:
        """And for a drop of anything but files."""
        if self._xdnd_format:
            super()._event_drag_drop(event)


class Canvas:
    def __init__(self, screen: Screen, **window_options: Any) -> None:
        try:
            template = gl.Config(  # type: ignore[abstract]  # pyglet swaps in the platform's class
                double_buffer=True, red_size=8, green_size=8, blue_size=8, major_version=3, minor_version=3
            )
            configs = screen.handle.get_matching_configs(template)
            # A deeper or multisampled framebuffer would not pass the bytes through.
            exact = [c for c in configs if c.red_size == c.green_size == c.blue_size == 8 and not c.samples]
            self.window: Any = _Window(screen=screen.handle, config=exact[0], **window_options)
            self._program = ShaderProgram(Shader(_VERTEX, "vertex"), Shader(_FRAGMENT, "fragment"))
        except Exception as error:  # drivers fail in many ways
            remedy = "Install the graphics driver, and set the screen to 8 bits a colour."
            raise HoloserveError("no_screen", f"Can't open an 8-bit OpenGL 3.3 window: {error}. {remedy}") from None
        self._shape: tuple[int, ...] = ()
        array, texture = gl.GLuint(), gl.GLuint()
        gl.glGenVertexArrays(1, array)
        gl.glBindVertexArray(array)
        gl.glGenTextures(1, texture)
        gl.glBindTexture(gl.GL_TEXTURE_2D, texture)
        self.texture = texture.value
        for name in (gl.GL_TEXTURE_MIN_FILTER, gl.GL_TEXTURE_MAG_FILTER):
            gl.glTexParameteri(gl.GL_TEXTURE_2D, name, gl.GL_NEAREST)
        for feature in (gl.GL_DITHER, gl.GL_BLEND, gl.GL_MULTISAMPLE, gl.GL_FRAMEBUFFER_SRGB):
            gl.glDisable(feature)
        gl.glPixelStorei(gl.GL_UNPACK_ALIGNMENT, 1)

    def upload(self, planes: NDArray[np.uint8]) -> None:
        """Take contiguous (1 or 3, H, W) bytes: grey, or red, green and blue."""
        count, rows, columns = planes.shape
        pixels = (gl.GL_RED, gl.GL_UNSIGNED_BYTE, planes.ctypes.data)
        if planes.shape == self._shape:
            gl.glTexSubImage2D(gl.GL_TEXTURE_2D, 0, 0, 0, columns, count * rows, *pixels)
        else:
            gl.glTexImage2D(gl.GL_TEXTURE_2D, 0, gl.GL_R8, columns, count * rows, 0, *pixels)
            self._program["rows_between"] = rows if count == 3 else 0
            self._shape = planes.shape

    def download(self) -> NDArray[np.uint8]:
        """What the texture holds."""
        planes = np.empty(self._shape, np.uint8)
        gl.glPixelStorei(gl.GL_PACK_ALIGNMENT, 1)
        gl.glGetTexImage(gl.GL_TEXTURE_2D, 0, gl.GL_RED, gl.GL_UNSIGNED_BYTE, planes.ctypes.data)
        return planes

    def read_back(self) -> NDArray[np.uint8]:
        """The (3, H, W) bytes that drawing puts in the framebuffer."""
        self._paint()
        width, height = self.window.get_framebuffer_size()
        pixels = np.empty((height, width, 4), np.uint8)
        gl.glReadPixels(0, 0, width, height, gl.GL_RGBA, gl.GL_UNSIGNED_BYTE, pixels.ctypes.data)
        return pixels[::-1, :, :3].transpose(2, 0, 1)

    def _paint(self) -> None:
        gl.glViewport(0, 0, *self.window.get_framebuffer_size())
        self._program.use()
        gl.glDrawArrays(gl.GL_TRIANGLES, 0, 3)

    def draw(self) -> None:
        """Return once the last upload has been swapped to the screen."""
        self._paint()
        self._swap()

    def draw_picture(self, bgra: bytes, size: tuple[int, int]) -> None:
        """For a canvas that gets no uploads. Software OpenGL copies these pixels far faster than it shades planes."""
        (width, height), source = size, gl.GLuint()
        gl.glTexImage2D(gl.GL_TEXTURE_2D, 0, gl.GL_RGBA, width, height, 0, gl.GL_BGRA, gl.GL_UNSIGNED_BYTE, bgra)
        gl.glGenFramebuffers(1, source)
        gl.glBindFramebuffer(gl.GL_READ_FRAMEBUFFER, source)
        gl.glFramebufferTexture2D(gl.GL_READ_FRAMEBUFFER, gl.GL_COLOR_ATTACHMENT0, gl.GL_TEXTURE_2D, self.texture, 0)
        gl.glBlitFramebuffer(0, 0, width, height, 0, height, width, 0, gl.GL_COLOR_BUFFER_BIT, gl.GL_NEAREST)
        gl.glDeleteFramebuffers(1, source)
        self._swap()

    def _swap(self) -> None:
        self.window.flip()
        gl.glFinish()
        if code := gl.glGetError():
            raise HoloserveError("no_screen", f"OpenGL failed with error {code:#x}. Check the driver and restart.")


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
