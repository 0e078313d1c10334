"""Write docs/reference from the source's docstrings, types and parser. A test fails while those pages are out of date.

usage: python scripts/make_reference.py
"""

import argparse
import inspect
import json
import re
import sys
from pathlib import Path
from pkgutil import resolve_name

import griffe
import msgspec
from msgspec import inspect as types

from holoserve.cli.parser import build_parser
from holoserve.pipeline import Rig
from holoserve.protocol import messages

FOLDER = Path(__file__).parents[1] / "docs/reference"
# For each public module, the names to list. None stands for its __all__.
PUBLIC = {
    "holoserve.clients": None,
    "holoserve.clients.slmsuite": ["Holoserve", "BenchCamera"],
    "holoserve.pipeline": None,
    "holoserve.pipeline.simulation": ["Simulator", "Light"],
    "holoserve.pipeline.reconstruction": ["complex_field", "focal_stack"],
    "holoserve.pipeline.feedback": ["balance_spots", "Balance"],
    "holoserve.files": None,
    "holoserve.models.training.export": ["export_encoder"],
}
# These classes have other methods too, which only the server calls.
METHODS = {
    "Pipeline": ["encode", "encode_on_device", "reconfigured", "warm_up"],
    "Rig": ["shape", "iris", "merged"],
    "Simulator": ["__call__"],
    "BenchCamera": ["close"],
    "Stream": [],
    "Frame": [],
    "Meaning": [],
}
NO_ARGUMENTS = "Simulator", "Stream"  # that users give
RESULTS = "Balance", "Frame", "Light"  # whose arguments are read as attributes, as those of a msgspec struct are

undocumented = []


def table(titles, rows):
    lines = [titles, ["---"] * len(titles), *rows]
    return (
        "\n".join("| " + " | ".join(" ".join(cell.split()) for cell in line) + " |" for line in lines) if rows else ""
    )


def described(thing):
    """The prose of its docstring, and the meaning of each name under Args or Attributes."""
    prose, meanings = [], {}
    for section in griffe.Docstring(thing.__doc__ or "").parse("google", warnings=False):
        if section.kind.value == "text":
            prose.append(section.value)
        else:
            meanings |= {entry.name.lstrip("*"): entry.description for entry in section.value}
    if not prose:
        undocumented.append(getattr(thing, "fget", thing).__qualname__)
    return "\n\n".join(prose), meanings


def meanings_of(thing, names):
    meanings = described(thing)[1]
    undocumented.extend(f"{thing.__qualname__}.{name}" for name in set(names) ^ set(meanings))
    return [meanings.get(name, "") for name in names]


def call(name, thing):
    """Its signature, its prose and its arguments."""
    prose = described(thing)[0]
    if isinstance(thing, property) or name in NO_ARGUMENTS:
        return [prose]
    given = [one for one in inspect.signature(thing).parameters.values() if one.name != "self"]
    names = [one.name for one in given]
    rows = [[f"`{one}`", meaning] for one, meaning in zip(names, meanings_of(thing, names), strict=True)]
    if issubclass(thing if inspect.isclass(thing) else object, msgspec.Struct) or name in RESULTS:
        return [prose, table(["Attribute", "Meaning"], rows)]
    words = str(inspect.Signature([one.replace(annotation=one.empty) for one in given])).replace("'", '"')
    if len(name + words) > 80:
        words = "(\n    " + re.sub(r", (?=[\w*]+(=|,|$))", ",\n    ", words[1:-1]) + ",\n)"
    return [f"```py\n{name}{words}\n```", prose, table(["Argument", "Meaning"], rows)]


def python():
    yield "# Python API"
    yield "[The Python client and library](../python.md) has examples, and explains the conventions."
    for module_name, names in PUBLIC.items():
        module = resolve_name(module_name)
        yield f"## {module_name}"
        for name in names or module.__all__:
            thing = getattr(module, name)
            yield f"### {name}"
            yield from call(name, thing)
            own = vars(thing).items() if inspect.isclass(thing) else ()
            public = [key for key, one in own if key[0] != "_" and isinstance(one, (property, type(call)))]
            for method in METHODS.get(name, public):
                yield f"### {name}.{method}".replace("__", r"\_\_")
                yield from call(name.lower() if method == "__call__" else method, getattr(thing, method))


def subcommands(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for sub in action.choices.values():
                yield from list(subcommands(sub)) or [sub]


def sentence(text):
    return text[0].upper() + text[1:] + "." * (not text.endswith("."))


def written(action):
    """An argument as it is typed."""
    value = action.metavar or (f"{{{', '.join(map(str, action.choices))}}}" if action.choices else action.dest.upper())
    value = " ".join(value) if isinstance(value, tuple) else value
    if action.option_strings or action.nargs != "?":
        value = {0: "", "?": f"[{value}]", "+": f"{value} ..."}.get(action.nargs, value)
    return " ".join([*action.option_strings[:1], value]).strip()


def commands():
    yield "# Commands"
    yield "Each command prints this help with `--help`. [Running the server](../running.md) says what they are for."
    for parser in subcommands(build_parser()):
        actions = parser._actions[1:]  # the first is --help
        undocumented.extend(f"{parser.prog} {one.dest}" for one in actions if not one.help)
        choices = [group._group_actions for group in parser._mutually_exclusive_groups if group.required]
        needed = [[one] for one in actions if one.required] + choices
        words = [f"({' | '.join(map(written, some))})" if some[1:] else written(some[0]) for some in needed]
        more = ["[more arguments]"] * (len(actions) > sum(map(len, needed)))
        yield f"## {parser.prog.removeprefix('holoserve ')}"
        yield sentence(parser.description)
        yield f"```text\n{' '.join([parser.prog, *words, *more])}\n```"
        names = [" or ".join(f"`{name}`" for name in [written(one), *one.option_strings[1:]]) for one in actions]
        helps = [(one.help or "") % vars(one) for one in actions]
        yield table(["Argument", "Meaning"], list(zip(names, helps, strict=True)))


def bounds(kind):
    least, most = (f"{one:.10g}" if one is not None else None for one in (kind.ge, kind.le))
    if least and most:
        return f" from {least} to {most}"
    words = {"from": kind.ge, "above": kind.gt, "up to": kind.le, "below": kind.lt}
    return " and".join(f" {word} {one:.10g}" for word, one in words.items() if one is not None)


def allowed(kind):
    """A msgspec type, in words."""
    match kind:
        case types.UnionType():
            return ", or ".join(allowed(one) for one in kind.types if not isinstance(one, types.NoneType))
        case types.LiteralType():
            return ", ".join(f"`{json.dumps(one)}`" for one in kind.values)
        case types.IntType():
            return f"a whole number{bounds(kind)}"
        case types.FloatType():
            return f"a number{bounds(kind)}"
        case types.TupleType():
            return f"a pair, each {allowed(kind.item_types[0])}"
        case types.VarTupleType() | types.ListType():
            return f"a list, each {allowed(kind.item_type)}"
        case types.BoolType():
            return "`true` or `false`"
        case types.StrType():
            return "text"
        case types.StructType() | types.DictType():
            return "keys and values"
    raise TypeError(f"Say what {kind} allows.")


def keys(struct, inherited=()):
    """The prose and the table of a struct's keys, less those that it inherits."""
    fields = [one for one in types.type_info(struct).fields if one.name not in inherited]
    rows = []
    for field, meaning in zip(fields, meanings_of(struct, [one.name for one in fields]), strict=True):
        default = field.default_factory() if field.default_factory is not msgspec.NODEFAULT else field.default
        written = "Required" if field.required else "None" if default is None else None
        written = written or f"`{json.dumps(msgspec.to_builtins(default))}`"
        rows.append([f"`{field.name}`", meaning, sentence(allowed(field.type))[:-1], written])
    return described(struct)[0], table(["Key", "Meaning", "Values", "Default"], rows)


def rig_keys():
    yield "# Rig keys"
    yield "[The rig file](../rig.md) has an example, and explains how the keys work together."
    yield "TOML can't write None, so leave a key out to get that default."
    for field in types.type_info(Rig).fields:
        if isinstance(field.type, types.StructType):
            yield f"## [{field.name}]"
            yield from keys(field.type.cls)


def message_headers():
    yield "# Messages"
    yield "Each request names one of these operations as its `op`. [The wire protocol](../protocol.md) has an example."
    yield "## Every request"
    yield from keys(messages.Request)
    requests = [*messages.Request.__subclasses__(), *messages.Blank.__subclasses__()]
    for request in sorted(requests, key=lambda one: one.__struct_config__.tag):
        yield f"## {request.__struct_config__.tag}"
        yield from keys(request, request.__base__.__struct_fields__)


def pages():
    """Each page's text, by its path."""
    makers = {"python": python, "commands": commands, "rig-keys": rig_keys, "messages": message_headers}
    note = "<!-- Written by scripts/make_reference.py. Change the source, and run that again. -->"
    return {FOLDER / f"{name}.md": "\n\n".join([*filter(None, make()), note]) + "\n" for name, make in makers.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8", newline="\n")
    if undocumented:
        sys.exit(f"These have no description, or a description and no argument: {', '.join(sorted(set(undocumented)))}")
