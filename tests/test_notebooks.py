"""Every notebook runs, in a process of its own, and is fit to be stored. test_course.py runs those of the course."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from real_people import exposure, ways_to_real_people
from warm import run_script

from star_reid.explore.handouts import course_files

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted(p for p in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in p.parts)


def cells(path):
    return json.loads(path.read_text("utf-8"))["cells"]


REFERENCE = sorted(set(NOTEBOOKS) - {ROOT / source for source in course_files()})


@pytest.mark.parametrize("path", REFERENCE, ids=lambda p: str(p.relative_to(ROOT / "nbs")))
def test_notebook_runs(path):
    if "mask_training" in path.name:
        pytest.importorskip("torch", reason="retraining needs the train extra")
    if "import transformers" in path.read_text("utf-8") or "token_widget" in path.name:
        pytest.importorskip("transformers", reason="needs the deep extra")
    weights = (ROOT / "star_reid/weights/person_masks.npz").read_bytes()
    said = run_script(ROOT / "tests/run_notebook.py", path, cwd=ROOT, PLOTLY_RENDERER="plotly_mimetype")
    assert "Success." in said, said
    assert (ROOT / "star_reid/weights/person_masks.npz").read_bytes() == weights


def module_of(path):
    """The module that a notebook exports to, or None."""
    code = "\n".join("".join(cell["source"]) for cell in cells(path) if cell["cell_type"] == "code")
    named = re.search(r"^#\| *default_exp +(\S+)", code, re.M)
    assert named or not re.search(r"^#\| *export", code, re.M), f"{path} exports, and names no module"
    return named and named[1]


def test_chapters_are_numbered_in_the_order_of_the_tour():
    toured = [ROOT / source for source in course_files() if source.startswith("nbs/course/")]
    assert toured == [path for path in NOTEBOOKS if path.is_relative_to(ROOT / "nbs/course")]
    assert [path.name[:3] for path in toured] == [f"{n:02}_" for n in range(1, len(toured) + 1)] != []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda p: str(p.relative_to(ROOT / "nbs")))
def test_a_notebook_lies_where_it_belongs(path):
    *folders, name = path.relative_to(ROOT / "nbs").with_suffix("").parts
    if folders == ["course"]:
        assert module_of(path) is not None
    elif folders == ["lessons"] or path == ROOT / "nbs/index.ipynb":
        assert module_of(path) is None
    else:
        assert module_of(path) == ".".join([*folders, "__init__" if name == "init" else name])
        assert not name[0].isdigit()


def test_no_two_modules_share_a_last_name():
    modules = [module.removesuffix(".__init__") for module in map(module_of, NOTEBOOKS) if module]
    counts = Counter(module.rpartition(".")[2] for module in modules)
    assert len(modules) > 100 and [name for name, count in counts.items() if count > 1] == []


def test_real_people_are_not_stored():
    stored = {str(p.relative_to(ROOT)): json.loads(p.read_text("utf-8")) for p in NOTEBOOKS}
    assert {name: found for name, notebook in stored.items() if (found := exposure(notebook))} == {}
    assert ways_to_real_people(stored["nbs/lessons/on_ward.ipynb"])
    assert not any(cell.get("outputs") for cell in stored["nbs/lessons/on_ward.ipynb"]["cells"])


def shown(kind, content="…"):
    return dict(outputs=[dict(output_type="display_data", data={"text/plain": "…", kind: content})])


def planted(code, saved):
    return dict(cells=[dict(cell_type="code", source=[code]), dict(cell_type="markdown", source=[]) | saved])


@pytest.mark.parametrize(
    "code",
    [
        'sr.load_dataset("ward")',
        'sr.load_dataset(\n    root=folder, name="viper"\n)',
        "%time sr.load_dataset(name, root)",
        'sr.read_entries(os.environ["STAR_REID_DATA"])',
        'sr.read_tracklet("~/footage/door.mp4")',
        "from star_reid.data.download import download_ward as get",
        "from star_reid.data.research_sets import viper",
        "tables.found_in(root)",
        "from star_reid.evidence.results import results_page",
        "from star_reid.cli import main",
        "urllib.request.urlopen(address)",
        "skimage.data.astronaut()",
        "from skimage import data",
        "!star-reid benchmark ward --html page.html",
    ],
)
def test_a_planted_picture_is_caught_however_the_data_is_reached(code):
    assert exposure(planted(code, shown("image/png"))) and not exposure(planted(code, shown("text/plain")))


@pytest.mark.parametrize(
    "saved",
    [
        *map(shown, ["image/jpeg", "text/html", "video/mp4", "application/vnd.jupyter.widget-view+json"]),
        shown("application/vnd.plotly.v1+json"),
        shown("text/plain", '<img src="data:image/png;base64,…">'),
        dict(attachments={"ann.png": {"image/png": "…"}}),
        dict(source=["![Ann](data:image/png;base64,…)"]),
    ],
)
def test_a_planted_picture_is_caught_however_it_is_saved(saved):
    assert exposure(planted('sr.load_dataset("ward")', saved))
    assert not exposure(planted('sr.load_dataset("walkers")', saved))


def test_a_chapter_is_caught_once_it_loads_real_people():
    chapter = json.loads((ROOT / "nbs/course/07_lomo.ipynb").read_text("utf-8"))
    chapter["cells"].append(dict(cell_type="code", source=['data = sr.load_dataset("viper", root)']))
    assert exposure(chapter)
    assert exposure(planted('sr.load_dataset("ward")', {}) | dict(metadata=dict(widgets={"state": {}})))


def test_notebooks_stay_small():
    assert [path.name for path in NOTEBOOKS if path.stat().st_size > 600_000] == []


def test_links_lead_somewhere():
    pages = {
        p: "".join("".join(c["source"]) for c in cells(p) if c["cell_type"] == "markdown") for p in NOTEBOOKS
    }
    pages |= {p: p.read_text("utf-8") for p in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]}
    links = [
        page.parent / link
        for page, text in pages.items()
        for link in re.findall(r"\]\(([\w./-]+\.\w+)[#)]", text)
    ]
    assert len(links) > 100 and [link for link in links if not link.exists()] == []
