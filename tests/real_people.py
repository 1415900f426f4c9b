"""Whether a notebook may hold a picture of a real person: it can reach real footage, and it has saved a picture."""

import ast
import json
import re
from functools import cache
from pathlib import Path

from IPython.core.inputtransformer2 import TransformerManager

import star_reid
from star_reid.data.catalogue import CATALOGUE

RESEARCH_SETS = CATALOGUE.keys() - {"folder"}
LOADERS = {getattr(CATALOGUE[name][0], "func", CATALOGUE[name][0]).__name__ for name in RESEARCH_SETS}
DOWNLOADS = {"download_ward", "urlopen", "urlretrieve", "pooch", "requests", "httpx"}
# scikit-image's photographs, and the command, whose arguments may name any data set.
MODULES = re.compile(r"(import |from )?(skimage(\.| import .*)data|star_reid(\.| import .*)(cli|commands))\b")
# The folder of research data, a path outside the checkout, or a shell command or magic that loads a set.
OUTSIDE = re.compile(
    r"STAR_REID_DATA$|(~|\.\./\.\./\.\.|/(home|Users|mnt|media|data))/"
    rf"|(star-reid \w+ |.*load_dataset\(\W?)({'|'.join(RESEARCH_SETS)})\b"
)


def ways_in(tree, names, in_scope=()):
    """What `tree` does that can reach real people: it imports or calls one of `names`, or uses one `in_scope`."""
    for node in ast.walk(tree):
        match node:
            case ast.alias(name=name) | ast.Call(func=ast.Attribute(attr=name)) if name in names:
                yield name
            case ast.Name(id=name) if name in in_scope:
                yield name
            case ast.Constant(value=str(text)) if OUTSIDE.match(text):
                yield text
            case ast.Call(func=ast.Name(id="load_dataset") | ast.Attribute(attr="load_dataset")):
                first = [*node.args, *(k.value for k in node.keywords if k.arg == "name")][:1]
                if [getattr(each, "value", None) for each in first] not in (["walkers"], ["folder"]):
                    yield ast.unparse(node)
            case ast.Attribute() | ast.Import() | ast.ImportFrom():
                if MODULES.match(ast.unparse(node)):
                    yield ast.unparse(node)


@cache
def reaching_names():
    """The loaders and downloads, and every function of the package that leads to one."""
    package = Path(star_reid.__file__).parent
    files = set(package.rglob("[!_]*.py")) - {package / "cli.py", *package.glob("commands/*.py")}
    modules = [(ast.parse(file.read_text("utf-8")), set()) for file in sorted(files)]
    names, before = LOADERS | DOWNLOADS, set()
    while names != before:
        before = set(names)
        for module, in_scope in modules:
            for node in module.body:
                if isinstance(node, ast.ImportFrom | ast.Import):
                    in_scope.update(each.asname or each.name for each in node.names if each.name in names)
                elif (
                    isinstance(node, ast.FunctionDef)
                    and node.name != "load_dataset"  # its arguments decide
                    and any(ways_in(node, names, in_scope))
                ):
                    in_scope.add(node.name)
                    names.add(node.name)
    return names


def ways_to_real_people(notebook):
    """What the code of `notebook` does that can reach real people."""
    found = set()
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            code = re.sub(r"^%%?time(it)?\b *", "", "".join(cell["source"]), flags=re.M)
            found.update(ways_in(ast.parse(TransformerManager().transform_cell(code)), reaching_names()))
    return sorted(found)


def saved_pictures(notebook):
    """Everything in `notebook` that can hold a picture: all that it has saved, apart from plain text."""
    found = {"widget state"} if notebook.get("metadata", {}).get("widgets") else set()
    for cell in notebook["cells"]:
        outputs = cell.get("outputs", [])
        found.update(kind for output in outputs for kind in output.get("data", {}) if kind != "text/plain")
        found.update(cell.get("attachments", {}))
        text = json.dumps([outputs, cell["source"] if cell["cell_type"] != "code" else ""])
        found.update(re.findall(r"data:(?:image|video)/\w+", text))
    return sorted(found)


def exposure(notebook):
    """How `notebook` reaches real people and what it has saved, or None unless it does both."""
    pictures = saved_pictures(notebook)
    ways = pictures and ways_to_real_people(notebook)
    return (ways, pictures) if ways else None
