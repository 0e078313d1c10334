"""The commands that run a server, and those that prepare for one."""

from pathlib import Path

from holoserve.cli.parser.common import Commands, positive, rig, rig_file, whole
from holoserve.protocol.messages import DEFAULT_ADDRESS
from holoserve.server.displays import DISPLAYS


def add_commands(commands: Commands) -> None:
    demo = commands.add("demo:demo", "stream an animated scene with depth into the mock window")
    demo.add_argument("--frames", type=positive, metavar="N", help="stop after N frames")
    demo.add_argument("--save", type=Path, metavar="FOLDER", help="write each frame's scene, phase and light as PNG")
    demo.add_argument("--display", choices=("mock", "none"), help="default: mock, or none if saving with no screen")

    serve = commands.add("serve:serve", "run the server", rig)
    serve.add_argument("--display", choices=DISPLAYS, default="mock", help="where frames go (default: %(default)s)")
    serve.add_argument("--screen", metavar="NAME_OR_INDEX", help="the panel, as `holoserve screens` lists it")
    serve.add_argument(
        "--bind", default=DEFAULT_ADDRESS, metavar="ADDRESS", help="where to listen (default: %(default)s)"
    )
    serve.add_argument("--key", type=Path, metavar="FILE", help="server.key: let in only the clients that it lists")
    serve.add_argument("--trusted-network", action="store_true", help="allow an address beyond loopback with no key")
    serve.add_argument("--events", metavar="ADDRESS", help="where swaps are published (default: any free port)")
    serve.add_argument("--bench", type=whole, nargs="?", const=0, metavar="SEED", help="simulate a faulty bench")

    doctor = commands.add("doctor:doctor", "check the screen and the backends", rig_file)
    doctor.add_argument("--screen", metavar="NAME_OR_INDEX", help="the panel; shutter the laser, and stop the server")
    keys = commands.add("keys:keys", "make the keys that let a client reach the server from another machine")
    keys.add_argument("folder", type=Path, metavar="FOLDER", help="for server.key, which is kept if it is there")
    keys.add_argument("--client", default="client", metavar="NAME", help="the new client's name (default: %(default)s)")
    commands.add("panels:presets", "list the known panels")
    commands.add("panels:screens", "list the screens")
    release = commands.add("panels:release", "dismiss the black that a dead server left; shutter the laser")
    release.add_argument("--screen", metavar="NAME_OR_INDEX", help="the panel, as `holoserve screens` lists it")
