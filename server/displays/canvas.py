"""A window that shows an array of bytes exactly: one element to one pixel."""

from typing import Any

import numpy as np
import pyglet
from numpy.typing import NDArray
from pyglet import gl
from pyglet.graphics.shader import Shader, ShaderProgram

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


class Canvas:
    def __init__(self, screen: Screen, **window_options: Any) -> None:
        try:
            template = gl.Config(  # type: ignore[abstract]  # pyglet swaps in the platform's class
                double_buffer=True, red_size=8, green_size=8, blue_size=8, major_version=3, minor_version=3
            )
            configs = screen.handle.get_matching_configs(template)
            # A deeper or multisampled framebuffer would not pass the bytes through.
            exact = [c for c in configs if c.red_size == c.green_size == c.blue_size == 8 and not c.samples]
            self.window: Any = pyglet.window.Window(screen=screen.handle, config=exact[0], **window_options)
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
        self.window.flip()
        gl.glFinish()
        if code := gl.glGetError():
            raise HoloserveError("no_screen", f"OpenGL failed with error {code:#x}. Check the driver and restart.")
