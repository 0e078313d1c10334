"""Real X servers, and reading back what they show."""

import contextlib
import ctypes
import os
import shutil
import subprocess

import numpy as np
import pytest
from helpers import environment, eventually

XORG_CONF = """
Section "ServerFlags"
    Option "AutoAddDevices" "false"
EndSection
Section "Device"
    Identifier "dummy"
    Driver "dummy"
    VideoRam 65536
EndSection
Section "Screen"
    Identifier "screen"
    Device "dummy"
    DefaultDepth 24
    SubSection "Display"
        Depth 24
        Virtual 1440 600
    EndSubSection
EndSection
"""


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def tool(display, *command):
    return subprocess.run([*map(str, command)], env=environment(display), check=True, capture_output=True).stdout


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(command, **{"stderr": subprocess.DEVNULL} | options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def _x_server(*command):
    need(command[0], "xwd", "xdotool", "xrandr")
    options = ["-displayfd", "1", "-nolisten", "tcp", "-noreset"]
    with running([*map(str, command), *options], stdout=subprocess.PIPE, text=True) as process:
        number = process.stdout.readline().strip()
        assert number, f"{command[0]} did not start"
        yield f":{number}"


def one_monitor(width, height):
    return _x_server("Xvfb", "-screen", 0, f"{width}x{height}x24")


@contextlib.contextmanager
def two_monitors(folder):
    """DUMMY0, the primary, is 800 x 600. DUMMY1 is 640 x 480, to its right."""
    (folder / "xorg.conf").write_text(XORG_CONF)
    # Debian's wrapper refuses users who aren't at the console; the server itself needs no rights for this driver.
    xorg = shutil.which("/usr/lib/xorg/Xorg") or "Xorg"
    files = ["-config", folder / "xorg.conf", "-logfile", folder / "xorg.log"]
    with _x_server(xorg, *files, "-novtswitch", "-sharevts") as display:
        for output, width, height, left in [("DUMMY0", 800, 600, 0), ("DUMMY1", 640, 480, 800)]:
            timing = [30, width, width + 8, width + 16, width + 24, height, height + 1, height + 2, height + 3]
            tool(display, "xrandr", "--newmode", f"for-{output}", *timing)
            tool(display, "xrandr", "--addmode", output, f"for-{output}")
            tool(display, "xrandr", "--output", output, "--mode", f"for-{output}", "--pos", f"{left}x0")
        tool(display, "xrandr", "--output", "DUMMY0", "--primary")
        yield display


def framebuffer(display):
    """The X server's whole screen as (3, H, W) red, green and blue."""
    dump = tool(display, "xwd", "-root", "-silent", "-nobdrs")
    header = np.frombuffer(dump, ">u4", 25).tolist()
    width, height, pixel_bytes, stride = header[4], header[5], header[11] // 8, header[12]
    rows = np.frombuffer(dump, np.uint8, height * stride, header[0] + 12 * header[19]).reshape(height, stride)
    return rows[:, : width * pixel_bytes].reshape(height, width, pixel_bytes)[..., 2::-1].transpose(2, 0, 1)


class _Cursor(ctypes.Structure):
    _fields_ = (
        ("place", ctypes.c_short * 2),
        ("size", ctypes.c_ushort * 2),
        ("hot_spot", ctypes.c_ushort * 2),
        ("serial", ctypes.c_ulong),
        ("pixels", ctypes.POINTER(ctypes.c_ulong)),
    )


def cursor_is_visible(display):
    """A screen dump leaves the cursor out, so ask the server for its image."""
    xlib, xfixes = ctypes.CDLL("libX11.so.6"), ctypes.CDLL("libXfixes.so.3")
    xlib.XOpenDisplay.restype, xfixes.XFixesGetCursorImage.restype = ctypes.c_void_p, ctypes.POINTER(_Cursor)
    connection = ctypes.c_void_p(xlib.XOpenDisplay(display.encode()))
    cursor = xfixes.XFixesGetCursorImage(connection).contents
    xlib.XCloseDisplay(connection)
    return any(pixel >> 24 for pixel in cursor.pixels[: cursor.size[0] * cursor.size[1]])


def drop(display, window, path, offered="text/uri-list"):
    """Drag a file onto a window, by X11's protocol for it, as a file manager does."""
    from pyglet.libs.x11 import xlib

    connection = xlib.XOpenDisplay(display.encode())
    source = xlib.XCreateSimpleWindow(connection, xlib.XDefaultRootWindow(connection), 0, 0, 1, 1, 0, 0, 0)

    def atom(name):
        return xlib.XInternAtom(connection, name.encode(), False)

    def send(event):
        xlib.XSendEvent(connection, window, False, 0, ctypes.byref(event))
        xlib.XSync(connection, False)

    xlib.XSetSelectionOwner(connection, atom("XdndSelection"), source, 0)
    for name, data in [("Enter", [5 << 24, atom(offered)]), ("Position", [0, 99 << 16 | 99]), ("Drop", [])]:
        message = (event := xlib.XEvent()).xclient
        message.type, message.window, message.format = xlib.ClientMessage, window, 32
        message.message_type, message.data.l[: 1 + len(data)] = atom(f"Xdnd{name}"), [source, *data]
        send(event)
    if offered == "text/uri-list":
        eventually(lambda: xlib.XCheckTypedEvent(connection, xlib.SelectionRequest, ctypes.byref(event)))
        request, uri, answer = event.xselectionrequest, f"{path.as_uri()}\r\n".encode(), xlib.XEvent()
        text = (ctypes.c_ubyte * len(uri))(*uri)
        xlib.XChangeProperty(
            connection, window, request.property, request.target, 8, xlib.PropModeReplace, text, len(uri)
        )
        answer.xselection.type = xlib.SelectionNotify
        for name in ("requestor", "selection", "target", "property"):
            setattr(answer.xselection, name, getattr(request, name))
        send(answer)
    xlib.XCloseDisplay(connection)
