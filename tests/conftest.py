import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings
from PIL import Image

import star_reid as sr

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")

# What `make quick` runs: every test of a file, or the tests that are named. None needs an extra or a checkout.
QUICK = {
    "test_files.py": "all",  # image formats, and images of many frames
    "test_video.py": "all",
    "test_folders.py": "all",  # folders, patterns and manifests
    "test_mask_files.py": "all",
    "test_boxes.py": "all",
    "test_layouts.py": "all",  # the research sets
    "test_first_error.py": "all",
    "test_stored_models.py": [
        "test_models_of_two_frames",
        "test_models_of_format_2",
        "test_models_of_format_3",
        "test_galleries_of_format_1",
        "test_a_gallery_of_format_2_opens_whole_and_keeps_its_word",
    ],
    "test_finding.py": [  # whole scenes
        "test_a_det_file_with_every_third_frame",
        "test_folders_read_back_however_they_are_numbered",
        "test_a_pause_in_the_recording_ends_a_track_and_shows_in_the_times",
    ],
    "test_search_commands.py": [
        "test_from_two_videos_to_a_moment_with_no_labels",
        "test_track_writes_what_read_tracks_reads",
    ],
    "test_command.py": ["test_train_and_search_keep_text_as_text"],
    "test_quick.py": "all",
}


def pytest_ignore_collect(collection_path, config):
    """A quick run does not import the other test files, some of which need the development tools."""
    if config.option.markexpr == "quick" and collection_path.match("test_*.py"):
        return collection_path.name not in QUICK or None


def pytest_itemcollected(item):
    names = QUICK.get(item.path.name, [])
    if names == "all" or item.originalname in names:
        item.add_marker("quick")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Every test gets an empty cache, and never the user's."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("STAR_REID_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def repo():
    return Path(__file__).parent.parent


@pytest.fixture(scope="session")
def research():
    if not os.environ.get("STAR_REID_DATA"):
        pytest.skip("STAR_REID_DATA does not name a folder of research data")
    return Path(os.environ["STAR_REID_DATA"])


@pytest.fixture(scope="session")
def program():
    return str(Path(sys.executable).with_name("star-reid"))


@pytest.fixture
def command(program):
    """Run the installed command, which must succeed or fail as expected and never show a traceback."""

    def run(*arguments, fails=False):
        done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, timeout=600)
        assert "Traceback" not in done.stderr and (done.returncode != 0) == fails, done.stderr
        return done.stderr if fails else done.stdout

    return run


@pytest.fixture
def cluster():
    """The default client of two Dask workers on loopback.

    Starting a worker sets OPENBLAS_NUM_THREADS and others in this process. They are undone after each test,
    because they would change the rounding in the subprocesses of whichever test came next.
    """
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    loopback = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0", worker_dashboard_address="127.0.0.1:0")
    with (
        mock.patch.dict(os.environ),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as local,
        distributed.Client(local) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def write_frames():
    def write(folder, images, suffix=".png"):
        folder.mkdir(parents=True, exist_ok=True)
        for n, image in enumerate(images, 1):
            Image.fromarray(image).save(folder / f"{n}{suffix}")
        return folder

    return write


@pytest.fixture
def footage(tmp_path, write_frames):
    """Six walkers as person/camera/frames."""
    for t in sr.load_dataset("walkers", n_people=6, n_frames=2):
        write_frames(tmp_path / "my footage" / f"p{t.person}" / f"cam {t.camera}", t.frames)
    return tmp_path / "my footage"


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright  # the quick tests run without it

    found = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not found and not os.environ.get("CI"):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture(scope="module")
def notebook(chromium, tmp_path_factory):
    """Opens and runs a notebook of the given cells in JupyterLab."""
    from browser import Notebook, jupyter_lab  # needs playwright

    folder = tmp_path_factory.mktemp("jupyter")
    with jupyter_lab(folder) as address:
        yield lambda name, cells, slowdown=1: Notebook(chromium, address, folder, name, cells, slowdown)


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    from nightly import make_streets

    return make_streets(tmp_path_factory.mktemp("streets"))


@pytest.fixture
def streets(recorded, tmp_path, monkeypatch):
    """Five recordings, for a test that runs in an empty folder but for `who.png`."""
    (tmp_path / "site").mkdir()
    monkeypatch.chdir(tmp_path / "site")
    monkeypatch.setenv("QUICK_MODEL", str(recorded[0].video.with_name("a.model")))
    shutil.copy(recorded[0].video.with_name("who.png"), "who.png")
    return recorded
