"""No output destroys a file, passes for footage or shows people to other users, and the cache touches only its own."""

import hashlib
import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import star_reid as sr
from star_reid.cli import main
from star_reid.data.scenes import scene
from star_reid.explore import search_lab
from star_reid.explore.review.marks import Marks
from star_reid.pipeline import cache as caching
from star_reid.search.box_files import write_boxes
from star_reid.search.checkpoints import Checkpoint, checkpoints

DATA = sr.load_dataset("walkers", n_people=3, n_frames=1)
MODEL = sr.TAPR(n_segments=1)
BOXES = pd.DataFrame([dict(frame=1, id=7, left=30, top=2, width=20, height=50)])
posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file modes and no /dev/stdout")


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)))


@pytest.fixture
def home(footage, monkeypatch):
    monkeypatch.chdir(footage.parent)
    rows = [f"my footage/p{p}/cam {c},{p},{c}" for p in range(6) for c in (1, 2)]
    (footage.parent / "list.csv").write_text("\n".join(["path,person,camera", *rows]))
    (footage.parent / "list.html").write_text("\n".join(["path,person,camera", *rows]))
    (footage.parent / "link").symlink_to("list.csv")
    (footage.parent / "README.md").write_text("# My project")
    np.savez(footage.parent / "features.npz", X=np.ones(3))
    MODEL.fit(DATA).save("a.model")
    return footage.parent


PICTURE = "my footage/p0/cam 1/1.png"


@pytest.mark.parametrize(
    "line",
    [
        *(
            ["train", "folder", "list.csv", "--out", out]
            for out in ("list.csv", "link", PICTURE, "features.npz")
        ),
        *(
            ["search", "a.model", PICTURE, "list.csv", "--html", out]
            for out in (PICTURE, "a.model", "./list.csv")
        ),
        ["search", "a.model", PICTURE, "list.html", "--html", "list.html"],
        ["demo", "--out", "a.model"],
        ["results", "--out", "README.md"],
    ],
    ids=" ".join,
)
def test_nothing_is_replaced_and_no_work_is_done(home, cache, line):
    before = {
        path: path.read_bytes() for folder in (home, cache) for path in folder.rglob("*") if path.is_file()
    }
    result = run(*line)
    assert result.exit_code == 1 and "was not replaced" in result.stderr and result.stdout == ""
    assert {
        path: path.read_bytes() for folder in (home, cache) for path in folder.rglob("*") if path.is_file()
    } == before


def test_save_replaces_only_a_model(home):
    with pytest.raises(FileExistsError, match="is not a star_reid model"):
        MODEL.save("list.csv")
    sr.CDPM().fit(DATA).save("a.model")
    assert isinstance(sr.load_model("a.model"), sr.CDPM)


def test_a_failed_page_leaves_the_old_one(home, monkeypatch):
    line = "search", "a.model", PICTURE, "list.csv", "--html", "page"
    assert run(*line).exit_code == run(*line, "--top", 2).exit_code == 0
    before, listed = (home / "page").read_bytes(), set(home.iterdir())

    def full(handle):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space" in run(*line).stderr
    assert (home / "page").read_bytes() == before and set(home.iterdir()) == listed


def test_redirected_output_is_utf_8(home, program):
    (home / "入口.png").write_bytes((home / PICTURE).read_bytes())
    line = [program, "search", "a.model", "入口.png", "入口.png", "--csv"]
    assert "入口" in subprocess.check_output(line, env=os.environ | dict(PYTHONIOENCODING="cp1252")).decode()


def test_the_command_passes_the_frame_rate_on(tmp_path, write_frames):
    for t in sr.load_dataset("walkers", n_people=4, fps=10, occlusion=0):
        write_frames(tmp_path / f"p{t.person}" / f"c{t.camera}", t.frames)
    line = "benchmark", "folder", tmp_path, "--method", "tapr", "--trials", 1, "--json"
    assert [
        json.loads(run(*line, *fps).stdout)["no_cycle"] for fps in (["--fps", 10], [], ["--fps", 60])
    ] == [0, 0, 1]


def test_the_cache_leaves_other_files_alone(cache, monkeypatch):
    MODEL.describe(DATA)
    ours = set(caching.entries())
    theirs = [
        cache / "descriptors" / name
        for name in ("mine.npy", hashlib.sha256().hexdigest(), "a.partial", "more/x")
    ]
    theirs.append(cache / "jobs" / "api.keys")
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(bytes(10**6))
    half_written = cache / "descriptors" / f".star_reid-{'0' * 32}.partial"
    half_written.write_bytes(bytes(10**6))
    with caching.job(["busy"]):
        caching.trim(10**6)
        assert set(caching.entries()) == ours and half_written.exists()
    with (cache / "descriptors" / ("a" * 64)).open("wb") as earlier_entry:
        np.savez(earlier_entry, key="a" * 64)
    assert ": 0 descriptors" in run("cache", "--clear").stdout
    bookkeeping = {cache / "jobs" / "turn", cache / "jobs" / "bytes"}
    assert {path for path in cache.rglob("*") if path.is_file()} - bookkeeping == set(theirs)


@pytest.mark.filterwarnings("error")
def test_an_entry_that_is_open_on_windows_does_not_stop_the_caching(monkeypatch):
    replace, refusals = os.replace, [PermissionError(13, "Access is denied")]

    def like_windows(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(os, "replace", like_windows)
    MODEL.describe(DATA)
    assert len(caching.entries()) == len(DATA) - 1


@pytest.mark.parametrize(
    "line, better",
    [
        (["track", "my footage/p0/cam 1", "--out", "x.mp4"], "x.txt"),
        (["track", "my footage/p0/cam 1", "--out", "empty.AVI"], "empty.txt"),
        (["train", "folder", "list.csv", "--out", "x.mov"], "x.model"),
        (["index", "list.csv", "--out", "x.mkv"], "x"),
        (["search", "a.model", PICTURE, "list.csv", "--html", "x.png"], "x.html"),
        (["demo", "--out", "x.jpg"], "x.html"),
    ],
)
def test_no_command_writes_under_the_name_of_footage(home, line, better):
    (home / "empty.AVI").touch()
    before, result = set(home.iterdir()), run(*line)
    [message] = result.stderr.splitlines()
    assert result.exit_code == 1 and f"Name it {better}" in message and set(home.iterdir()) == before


def test_no_function_writes_under_the_name_of_footage(home):
    before = set(home.iterdir())
    for write in (partial(write_boxes, BOXES), MODEL.save, sr.Gallery(MODEL).add(DATA).save, Marks):
        for name, what in [("x.mp4", "a video"), ("x.PNG", "a picture")]:
            with pytest.raises(ValueError, match=f"the name of {what}"):
                write(name)
    with pytest.raises(ValueError, match=r"Name it x\.mp4"):
        scene("x.png")
    assert set(home.iterdir()) == before


@posix
def test_boxes_go_to_any_other_name(tmp_path):
    texts = {write_boxes(BOXES, tmp_path / name).read_text() for name in ("boxes", "door.mp4.txt", "a.csv")}
    code = f"import pandas; from star_reid.search.box_files import *; write_boxes(pandas.DataFrame({BOXES.to_dict()}), '/dev/stdout')"
    assert texts == {subprocess.check_output([sys.executable, "-c", code], text=True)}
    assert texts == {"1,7,30,2,20,50,1.00,-1,-1,-1\n"}


@pytest.fixture
def open_to_all():
    "New files are readable by everyone unless their writer says otherwise."
    before = os.umask(0o022)
    yield
    os.umask(before)


def modes(paths):
    return {(path.is_dir(), path.stat().st_mode & 0o777) for path in paths}


@posix
def test_pages_and_boxes_are_private_even_where_they_were_not(home, open_to_all):
    written = [home / "page.html", home / "boxes.txt"]
    for _ in range(2):
        assert run("search", "a.model", PICTURE, "list.csv", "--html", written[0]).exit_code == 0
        write_boxes(BOXES, written[1])
        assert modes(written) == {(False, 0o600)}
        for path in written:
            path.chmod(0o644)


@posix
@pytest.mark.parametrize("name", ["people", "people.csv", "new/people", "new/people.csv"])
def test_exports_are_private(tmp_path, open_to_all, name):
    path = sr.write_dataset(DATA, tmp_path / name)
    assert modes(tmp_path.rglob("*")) == {(False, 0o600), (True, 0o700)}
    assert len(sr.load_dataset("folder", path)) == len(DATA)


@posix
@pytest.mark.filterwarnings("ignore:Training needs")
def test_the_search_labs_export_is_private_and_the_course_is_not(tmp_path, open_to_all):
    search_lab(sr.Gallery(MODEL.fit(DATA)).add(DATA), marks=tmp_path / "marks.json").mark(1).export()
    assert list(tmp_path.rglob("*.png")) and modes(tmp_path.rglob("*")) == {(False, 0o600), (True, 0o700)}
    assert run("notebooks", tmp_path / "course").exit_code == 0
    assert modes((tmp_path / "course").rglob("*")) == {(False, 0o644), (True, 0o755)}


@posix
def test_checkpoints_are_private(open_to_all):
    Checkpoint("a" * 64).add(1, np.ones((1, 5)))
    [path] = checkpoints()
    assert modes([path]) == {(False, 0o600)}
    path.chmod(0o644)
    assert list(Checkpoint("a" * 64).found) == [1] and modes([path]) == {(False, 0o600)}
