"""Every notebook runs, in a process of its own, and is fit to be stored. test_course.py runs those of the course."""

import json
import re
from pathlib import Path

import pytest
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


def test_real_people_are_not_stored():
    assert not any(cell.get("outputs") for cell in cells(ROOT / "nbs/lessons/on_ward.ipynb"))


def test_notebooks_stay_small():
    assert [path.name for path in NOTEBOOKS if path.stat().st_size > 600_000] == []


def test_links_lead_somewhere():
    pages = {
        p: "".join("".join(c["source"]) for c in cells(p) if c["cell_type"] == "markdown") for p in NOTEBOOKS
    }
    pages |= {p: p.read_text("utf-8") for p in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
    links = [
        page.parent / link
        for page, text in pages.items()
        for link in re.findall(r"\]\(([\w./-]+\.\w+)[#)]", text)
    ]
    assert len(links) > 100 and [link for link in links if not link.exists()] == []
