"""The README's commands and code run as they are written, on generated footage with the names that they use."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import metadata
from itertools import pairwise
from pathlib import Path

import pytest
from PIL import Image
from test_video import write_video

import star_reid as sr
from star_reid.data.scenes import scene

ROOT = Path(__file__).parent.parent


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"), re.S | re.M)


LINES = [words for block in blocks("sh") for line in block.splitlines() if (words := shlex.split(line, True))]


@pytest.fixture
def home(tmp_path, tmp_path_factory, monkeypatch, write_frames):
    """The README's files, for a user with no extras. The deep extra's detector would take minutes."""
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text("import sys; sys.modules.update(transformers=None)")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    boxes = scene("door.mp4", people=2, camera=1, fps=5)
    scene("yard.mp4", people=2, camera=2, fps=5)
    visitor = sr.read_tracks("door.mp4", boxes)[0]
    Image.fromarray(visitor.frames[len(visitor) // 2]).save("visitor.jpg")
    for t in sr.load_dataset("walkers", n_people=12, n_frames=2):
        write_frames(tmp_path / "labelled" / f"person {t.person}" / f"camera {t.camera}", t.frames)
    for person in range(3):
        write_frames(tmp_path / "gallery" / f"person {person}", sr.walker(person, 2, n_frames=2).frames)
    write_video(tmp_path / "clip.mp4", sr.walker(1, 1, n_frames=4).frames)
    return tmp_path


def test_the_commands_run(home, command):
    printed = []
    for _, *arguments in (words for words in LINES if words[0] == "star-reid"):
        outputs = [home / path for flag, path in pairwise(arguments) if flag in ("--out", "--html")]
        before = [path.exists() and path.read_bytes() for path in outputs]
        printed.append(command(*arguments))
        assert all(path.read_bytes() not in (b"", old) for path, old in zip(outputs, before)), arguments
    assert (home / "star-reid-demo.html").exists() and (home / "course/index.ipynb").exists()
    assert any("door.mp4" in text and "yard.mp4" in text for text in printed)
    assert any(all(f"person {person}" in text for person in range(3)) for text in printed)


def test_the_python_runs(home):
    checks = """
assert {entry.footage.name for entry in gallery} == {"door.mp4", "yard.mp4"}
assert model.distances([sr.read_tracklet("clip.mp4")], sr.read_entries("gallery")).argmin() == 1
"""
    (home / "script.py").write_text("\n".join([*blocks("python"), checks]), "utf-8")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=500)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr


@pytest.mark.parametrize("words", [words for words in LINES if words[0] != "star-reid"], ids=" ".join)
def test_the_other_lines_name_what_exists(words):
    """These would install, serve or run these very tests, so only their targets, files and extras are checked."""
    package = metadata("star-reid")
    match words:
        case ["make", target]:
            if not shutil.which("make"):
                pytest.skip("make is not on PATH")
            plan = subprocess.check_output(["make", "--dry-run", target], cwd=ROOT, text=True)
            assert ".venv/bin/" in plan
        case ["pip", "install", *arguments]:
            project = re.fullmatch(r"\.(?:\[(.+)\])?", arguments[-1])
            assert set(re.findall(r"\w+", project[1] or "")) <= set(package.get_all("Provides-Extra"))
            assert all((ROOT / path).is_file() for flag, path in pairwise(arguments) if flag == "-c")
        case ["jupyter", "lab", notebook]:
            subprocess.run([Path(sys.executable).with_name("jupyter"), "lab", "--version"], check=True)
            assert (ROOT / notebook).is_file()
        case ["pytest"]:
            assert any(re.match(r"pytest\b[^-].*dev", needed) for needed in package.get_all("Requires-Dist"))
        case _:
            pytest.fail("the README has a new kind of line, which nothing checks")


def test_no_block_is_left_out():
    languages = re.findall(r"^ *```(\S*)", (ROOT / "README.md").read_text("utf-8"), re.M)[::2]
    assert len(languages) == len(blocks("sh") + blocks("python")) and set(languages) == {"sh", "python"}
