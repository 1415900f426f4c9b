"""Usage: reference.py. Writes docs/reference/python.md and commands.md from the docstrings and from click's help."""

import inspect
import math
import re
from pathlib import Path
from pkgutil import resolve_name

import click

import star_reid as sr
from star_reid import cli
from star_reid.util.parameters import Choice, declarations

FOLDER = Path(__file__).parent.parent / "docs/reference"
NOTICE = (
    "`make reference` writes this page from the package's own help text, so edit that text and not this page."
)
OTHERS = """evaluation.metrics:Scores search.entries:Entry search.likely:likely search.detectors:Network
search.box_files:write_boxes vision.networks:folder_of vision.networks:fast_dtype data.scenes:scene"""
MEMBERS = {  # the methods and properties that are meant for users
    "Dataset": "validation for_training splits pick",
    "Entry": "portrait footage start identified tracklet",
    "FrameDescriptor": "__call__ layout",
    "Fusion": "pipeline",
    "Gallery": "add search matches distances groups select name remove save",
    "Pipeline": "fit distances describe describe_with_notes score transform save",
    "Pooling": "__call__",
    "Selector": "__call__",
    "Tracklet": "frames masks each_frame",
    "XQDA": "fit transform",
}
_PARAMETERS = re.compile(r"^(\w+(?:, \w+)*): ", re.M)


class Shown(str):
    """A default value as a signature should show it."""

    __repr__ = str.__str__


def signature(thing):
    """The parameters of `thing` with their defaults, without types or `self`."""
    parameters = [
        p.replace(
            annotation=p.empty,
            default=Shown(p.default.__name__) if inspect.isfunction(p.default) else p.default,
        )
        for p in inspect.signature(thing).parameters.values()
        if p.name != "self"
    ]
    return str(inspect.Signature(parameters)).replace("<factory>", "...")


def help_of(thing):
    """The docstring of `thing` as Markdown, in which each `name: meaning` line is an item of a list."""
    text = _PARAMETERS.sub(lambda line: f"- `{line[1].replace(', ', '`, `')}`: ", inspect.getdoc(thing))
    return re.sub(r"^(?!- | )(.+)\n(?=- )", r"\1\n\n", text, flags=re.M)


def allowed(declared):
    if isinstance(declared, Choice):
        return ", ".join(f"`{option!r}`" for option in declared.options) + ", or your own" * declared.or_own
    span = (
        f"at least {declared.low:g}"
        if declared.high == math.inf
        else f"{declared.low:g} to {declared.high:g}"
    )
    return "a whole number, " * declared.whole + span + ", or `None`" * declared.optional


def entry(name, thing, module):
    parts = [f"### {name}", f"```python\n{module}.{name}{signature(thing)}\n```", help_of(thing)]
    if ranges := [f"| `{key}` | {allowed(each)} |" for key, each in declarations(thing).items()]:
        parts.append("\n".join(["| Parameter | Allowed values |", "|---|---|", *ranges]))
    for key in MEMBERS.get(name, "").split():
        member = getattr(thing, key)
        parts += [f"**`.{key}{signature(member) if callable(member) else ''}`**", help_of(member)]
    return "\n\n".join(parts)


def entries(module, called):
    names = sorted((name for name in dir(module) if callable(getattr(module, name))), key=str.lower)
    return [entry(name, getattr(module, name), called) for name in names]


def python_page():
    others = [resolve_name(f"star_reid.{name}") for name in OTHERS.split()]
    return [
        "# Python reference",
        f"{NOTICE}\nIn Jupyter, `sr.Fusion?` shows the same text. [The glossary](../glossary.md) explains the terms, and the letters\n"
        "in array shapes such as (T, H, W).",
        "## Functions and classes",
        "These come with `import star_reid as sr`. Every estimator, such as Fusion, has the calls listed under [Pipeline](#pipeline).",
        *entries(sr, "sr"),
        "## Steps",
        "[Write your own steps](../steps.md) shows how these fit together.",
        *entries(sr.steps, "sr.steps"),
        "## Labs and widgets",
        "In JupyterLab, end a cell with one of these calls to see the widget.",
        *entries(sr.explore, "sr.explore"),
        "## In other modules",
        *(entry(thing.__name__, thing, thing.__module__) for thing in others),
    ]


def commands_page():
    parts = ["# Command reference", f"{NOTICE}\n`star-reid COMMAND --help` prints the same text."]
    for name, command in sorted(cli.main.commands.items()):
        context = click.Context(command, info_name=f"star-reid {name}", terminal_width=100)
        parts += [f"## {name}", f"```text\n{command.get_help(context)}\n```"]
    return parts


def pages():
    """The text of each page, by its path."""
    parts = {"python.md": python_page(), "commands.md": commands_page()}
    return {FOLDER / name: "\n\n".join(each) + "\n" for name, each in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
