"""Drawing the scene off screen, and reading back its colour and depth buffers."""

import math

import numpy as np
import pyglet
from numpy.typing import NDArray
from pyglet import gl
from pyglet.graphics.shader import Shader, ShaderProgram
from pyglet.image.buffer import Framebuffer, Renderbuffer
from pyglet.math import Mat4, Vec3

from holoserve.clients.renderer.shapes import scene_vertices

NEAR, FAR, ORBIT = 3.2, 9.5, 6.0  # in the scene's units

_VERTEX = """#version 330 core
in vec3 position, normal, colour;
in vec2 place;
uniform mat4 camera;
out vec3 facing, paint;
out vec2 checks;
void main() { gl_Position = camera * vec4(position, 1); facing = normal; paint = colour; checks = place; }
"""
_FRAGMENT = """#version 330 core
in vec3 facing, paint;
in vec2 checks;
out vec4 pixel;
void main() {
    vec2 wave = sin(3.14159 * checks) / (2.0 * fwidth(checks) + 1e-6);
    float check = 0.65 + 0.35 * clamp(wave.x, -1.0, 1.0) * clamp(wave.y, -1.0, 1.0);
    float light = 0.55 + 0.45 * abs(dot(normalize(facing), normalize(vec3(-0.4, 0.7, 0.6))));
    pixel = vec4(paint * check * light, 1);
}
"""


class Shapes:
    """It needs a current OpenGL context, such as a window's."""

    def __init__(self, width: int, height: int) -> None:
        self._size = width, height
        self._program = ShaderProgram(Shader(_VERTEX, "vertex"), Shader(_FRAGMENT, "fragment"))
        vertices = scene_vertices()
        columns = zip(("position", "normal", "colour", "place"), np.split(vertices, (3, 6, 9), 1), strict=True)
        attributes = {name: ("f", values.ravel().tolist()) for name, values in columns}
        self._triangles = self._program.vertex_list(len(vertices), gl.GL_TRIANGLES, **attributes)  # type: ignore[arg-type]
        self._target, self.texture = Framebuffer(), pyglet.image.Texture.create(width, height)
        self._depth_buffer = Renderbuffer(width, height, gl.GL_DEPTH_COMPONENT32F)  # read back with no conversion
        self._target.attach_texture(self.texture)
        self._target.attach_renderbuffer(self._depth_buffer, attachment=gl.GL_DEPTH_ATTACHMENT)

    def render(self, angle_rad: float) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """(H, W, 4) sRGB and (H, W) depth, bottom row first. Depth is 0 at NEAR, 1 at FAR, and linear in dioptres."""
        width, height = self._size
        eye = Vec3(ORBIT * math.sin(angle_rad), 2.0, ORBIT * math.cos(angle_rad))
        view = Mat4.look_at(eye, Vec3(0, 0.55, 0), Vec3(0, 1, 0))
        self._target.bind()
        gl.glViewport(0, 0, width, height)
        gl.glEnable(gl.GL_DEPTH_TEST)
        gl.glClearColor(0.05, 0.06, 0.12, 1)
        gl.glClear(gl.GL_COLOR_BUFFER_BIT | gl.GL_DEPTH_BUFFER_BIT)
        with self._program:
            self._program["camera"] = Mat4.perspective_projection(width / height, NEAR, FAR, 30) @ view
            self._triangles.draw(gl.GL_TRIANGLES)
        colour, depth = np.empty((height, width, 4), np.uint8), np.empty((height, width), np.float32)
        gl.glReadPixels(0, 0, width, height, gl.GL_RGBA, gl.GL_UNSIGNED_BYTE, colour.ctypes.data)
        gl.glReadPixels(0, 0, width, height, gl.GL_DEPTH_COMPONENT, gl.GL_FLOAT, depth.ctypes.data)
        gl.glDisable(gl.GL_DEPTH_TEST)
        self._target.unbind()
        return colour, depth
