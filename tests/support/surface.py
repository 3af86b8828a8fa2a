"""Everything that a program can be written against, one line for each thing. Run it to print the lines."""

import inspect

import click

import pinfold
from pinfold.cli.main import pinfold as runtime_command
from pinfold.service.routes import ROUTES
from pinfold.tools.catalogue import TOOLS
from pinfold_dod.cli import main as dod


def surface():
    lines = [line for name in pinfold.__all__ for line in _python(name, getattr(pinfold, name))]
    dod_command = next(each for each in vars(dod).values() if isinstance(each, click.Group))
    lines += [*_command("pinfold", runtime_command), *_command("pinfold-dod", dod_command)]
    for route in ROUTES:
        lines += [f"route {route.method} {route.path}{part}" for part in ("", *(f"?{p}" for p in route.parameters))]
    for name, tool in TOOLS.items():
        lines += [f"tool {name}", *(f"tool {name} {field}" for field in tool.model_fields)]
        lines.append(f"tool {name} needs ({', '.join(n for n, f in tool.model_fields.items() if f.is_required())})")
    return sorted(set(lines))


def _python(name, thing):
    yield f"python {name}"
    if hasattr(thing, "_fields"):  # programs unpack these, so not even a field may be added
        yield f"python {name} is the tuple ({', '.join(thing._fields)})"
    elif inspect.isfunction(thing) or inspect.isfunction(getattr(thing, "__init__", None)):
        yield from _parameters(name, thing)
    for base in getattr(thing, "__mro__", ()):
        members = {**inspect.get_annotations(base), **vars(base)} if base.__module__.startswith("pinfold") else {}
        for member, value in members.items():
            if not member.startswith("_"):
                yield f"python {name}.{member}"
                if inspect.isfunction(value) or isinstance(value, classmethod | staticmethod):
                    yield from _parameters(f"{name}.{member}", getattr(thing, member))


def _parameters(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    needed = [each.name for each in parameters if each.default is each.empty and "VAR" not in each.kind.name]
    yield f"python {name} needs ({', '.join(needed)})"
    for place, each in enumerate(parameters):
        if each.kind <= each.POSITIONAL_OR_KEYWORD:
            yield f"python {name} argument {place}: {each.name}"
        if each.kind != each.POSITIONAL_ONLY:
            yield f"python {name} takes {each.name}"


def _command(path, command):
    yield f"command {path}"
    for each in command.params:
        if isinstance(each, click.Option):
            yield from (
                f"command {path} {flag}{'' if each.is_flag else '='}" for flag in each.opts + each.secondary_opts
            )
            yield from (f"command {path} {each.opts[0]}={choice}" for choice in getattr(each.type, "choices", ()))
    for place in range(sum(isinstance(each, click.Argument) for each in command.params)):
        yield f"command {path} argument {place}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _command(f"{path} {name}", command.get_command(context, name))


if __name__ == "__main__":
    print(*surface(), sep="\n")
