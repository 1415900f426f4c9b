"""The course as a student gets it: written by a built wheel, and run with no checkout, nbdev or fastcore."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from filelock import FileLock
from warm import run_script

from star_reid.explore.handouts import course_files, place_of

ROOT = Path(__file__).parent.parent
COURSE = [place_of(source) for source in course_files() if source.endswith(".ipynb")]
CHAPTERS = [place_of(source) for source in course_files() if source.startswith("nbs/course/")]


def prose(path):
    if path.suffix == ".md":
        return path.read_text("utf-8")
    cells = json.loads(path.read_text("utf-8"))["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


def hand_out(site, folder, *options):
    """Write the course, with the wheel's package in front of the checkout's."""
    script = f"import star_reid.cli as cli; assert cli.__file__.startswith({str(site)!r}); cli.main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "notebooks", folder, *options],
        cwd=site.parent,
        env=os.environ | dict(PYTHONPATH=str(site)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def study(site, chapter):
    """Run a `chapter` on the wheel's package."""
    said = run_script(ROOT / "tests/run_chapter.py", chapter, cwd=chapter.parent, PYTHONPATH=site)
    assert f"with the package in {site}" in said
    return said


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """An unpacked wheel, with the course that it wrote beside it. All test processes share one."""
    base = tmp_path_factory.getbasetemp()
    home = (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / "wheel"
    home.mkdir(exist_ok=True)
    with FileLock(home / "lock"):
        if not (home / "course").exists():
            shutil.copytree(
                ROOT,
                home / "source",
                ignore=shutil.ignore_patterns(
                    ".*", "__pycache__", "_docs", "_proc", "build", "tests", "*.egg-info"
                ),
            )
            subprocess.run(
                [sys.executable, "-m", "build", "--no-isolation", home / "source"],
                check=True,
                capture_output=True,
            )
            with zipfile.ZipFile(next(home.glob("source/dist/*.whl"))) as wheel:
                wheel.extractall(home / "site")
            shutil.rmtree(home / "source")
            hand_out(home / "site", home / "course")
    return home / "site"


@pytest.mark.parametrize("name", COURSE)
def test_a_copy_runs_and_its_exercises_tell_right_from_wrong(name, site, request):
    if "on_ward" in name:
        request.getfixturevalue("research")
    if "learned_features" in name:
        pytest.importorskip("transformers", reason="needs the deep extra")
    said = study(site, site.with_name("course") / name)
    assert int(re.search(r"Success: (\d+)", said)[1]) >= (2 if name in CHAPTERS else 0)


def test_the_copies_links_work(site):
    pages = [path for path in site.with_name("course").rglob("*") if path.suffix in (".md", ".ipynb")]
    links = [
        page.parent / link for page in pages for link in re.findall(r"\]\(([\w./-]+\.\w+)[#)]", prose(page))
    ]
    assert len(links) > 200 and [link for link in links if not link.exists()] == []


def test_the_copy_has_the_chapters_at_its_top_and_the_whole_manual(site):
    copy = site.with_name("course")
    assert {path.name for path in copy.iterdir()} >= {"index.ipynb", "01_protocols.ipynb", "lessons"}
    assert {"docs/start.md", "docs/evidence/results.md", "docs/reference/python.md", "docs/lab.png"} <= {
        path.relative_to(copy).as_posix() for path in copy.glob("docs/**/*")
    }


def test_without_answers_and_never_over_a_students_work(site, tmp_path):
    (tmp_path / "index.ipynb").write_text("my own work")
    assert "left 1 that" in hand_out(site, tmp_path, "--without-answers")
    assert (tmp_path / "index.ipynb").read_text() == "my own work"
    for name in CHAPTERS:
        text = (tmp_path / name).read_text()
        assert (
            "with exercise()" in text
            and "<summary>Answer" not in text
            and "tempting mistake" not in text
            and "#|" not in text
        )


def test_editing_a_copy_changes_the_cells_below(site, tmp_path):
    notebook = json.loads((site.with_name("course") / "02_scores.ipynb").read_text())
    [cell] = [
        cell
        for cell in notebook["cells"]
        if cell["cell_type"] == "code" and "def average_precision(" in "".join(cell["source"])
    ]
    cell["source"].append("\n\ndef average_precision(*arguments, **options):\n    return 0.125")
    (tmp_path / "edited.ipynb").write_text(json.dumps(notebook))
    with pytest.raises(AssertionError, match="AssertionError"):
        study(site, tmp_path / "edited.ipynb")


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_chapter_has_its_form(name):
    path, place = ROOT / "nbs/course" / name, CHAPTERS.index(name)
    text, cells = prose(path), json.loads(path.read_text("utf-8"))["cells"]
    assert re.findall(r"^## (Where it fails|Try it|Exercises|Sources)$", text, re.M) == [
        "Where it fails",
        "Try it",
        "Exercises",
        "Sources",
    ]
    neighbours = [
        (path.parent / link).resolve() for link in re.findall(r"\]\((.*?)\)", text.splitlines()[-1])
    ]
    tour = ROOT / "nbs/index.ipynb"
    assert neighbours == [tour, *map(path.with_name, CHAPTERS), tour][place : place + 3 : 2]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    own_module = re.search(r"default_exp (\S+)", code)[1]
    assert f"from star_reid.{own_module} import" not in code and "@kernel" not in code
