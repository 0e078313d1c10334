"""The command line's grammar. It imports nothing heavy."""

import argparse
from importlib.metadata import version

from holoserve.cli.parser import bench, remote, sending, serving, spots, studying
from holoserve.cli.parser.common import Commands


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("holoserve", description="A display server for phase-only light modulators.")
    parser.add_argument("--version", action="version", version=version("holoserve"))
    commands = Commands(parser)
    for group in (serving, sending, spots, remote, studying, bench):
        group.add_commands(commands)
    return parser
