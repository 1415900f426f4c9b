"""From footage to matches with `track`, `index` and `search`."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import star_reid as sr
from star_reid.cli import main
from star_reid.data.scenes import frame_of, scene
from star_reid.pipeline.estimator import Method

SIDES = ["left", "top", "width", "height"]
FPS = 5


def run(*words, fails=False):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.stderr
    return result


def found(*words):
    return json.loads(run("search", *words, "--json").stdout)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Two videos of three walkers with their true boxes, and a quick model."""
    folder = tmp_path_factory.mktemp("scenes")
    for camera, name in enumerate(["door", "yard"], 1):
        boxes = scene(folder / f"{name}.mp4", people=3, camera=camera, fps=FPS)
        boxes.to_csv(folder / f"{name}.csv", index=False)
    sr.TAPR(n_segments=1).fit(sr.load_dataset("walkers", n_people=8, n_frames=1)).save(folder / "a.model")
    return folder


@pytest.fixture
def home(made, tmp_path, monkeypatch):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def described(monkeypatch):
    """The names of the tracklets that are described from here on."""
    names, describe = [], Method.describe
    monkeypatch.setattr(Method, "describe", lambda m, ts: names.extend(t.name for t in ts) or describe(m, ts))
    return names


def test_from_two_videos_to_a_moment_with_no_labels(home):
    run("index", "door.mp4", "yard.mp4", "--detector", "background", "--out", "all")
    door, yard = (sr.read_tracks(f"{name}.mp4", f"{name}.csv") for name in ("door", "yard"))
    Image.fromarray(door[1].frames[len(door[1]) // 2]).save("who.png")
    rows = found("who.png", "all", "--html", "page.html")
    for truth in (door[1], yard[1]):
        best = next(row for row in rows if row["video"] == str(truth.footage))
        true_box = truth.boxes[list(truth.frame_numbers).index(best["frame"])]
        assert np.abs([best[side] for side in SIDES] - true_box).max() < 0.25 * true_box[3]
        assert best["start"] < (best["frame"] - 1) / FPS < best["end"]
    assert "likely" in (home / "page.html").read_text("utf-8")

    in_csv = list(csv.DictReader(io.StringIO(run("search", "who.png", "all", "--csv").stdout)))
    assert in_csv == [{k: "" if v is None else str(v) for k, v in row.items()} for row in rows]
    assert run("search", "who.png", "all").stdout.splitlines()[0].split() == list(rows[0])


def test_track_writes_what_read_tracks_reads(home):
    run("track", "door.mp4", "--detector", "background", "--out", "door.txt")
    ours, read = sr.find_tracks("door.mp4", "background"), sr.read_tracks("door.mp4", "door.txt")
    assert [(t.name, t.fingerprint()) for t in ours] == [(t.name, t.fingerprint()) for t in read] != []
    for out in ("door.mp4", "a.model"):
        assert "was not replaced" in run("track", "door.mp4", "--out", out, fails=True).stderr
    assert (
        "an input"
        in run("track", "door.mp4", "--detector", "door.txt", "--out", "door.txt", fails=True).stderr
    )


def test_nobody_there(home, write_frames):
    write_frames(home / "empty", np.full((12, 120, 200, 3), 90, np.uint8))
    Image.fromarray(sr.walker(n_frames=1).frames[0]).save("who.png")
    assert "0 tracks" in run("track", "empty", "--detector", "background", "--out", "none.txt").stderr
    run("index", "empty", "--boxes", "none.txt", "--model", "a.model", "--out", "g")
    assert found("who.png", "g") == [] and "nobody" in run("search", "who.png", "g").stderr


def test_every_way_to_ask_for_a_track(home):
    run("index", "yard.mp4", "--boxes", "yard.csv", "--model", "a.model", "--out", "g")
    direct = found(
        "a.model", "door.mp4", "yard.mp4", "--boxes", "yard.csv", "--query-boxes", "door.csv", "--track", 2
    )
    assert found("door.mp4", "g", "--boxes", "door.csv", "--track", 2) == direct and len(direct) == 3
    assert len(found("door.mp4", "g", "--boxes", "door.csv")) == 9
    assert "--query-boxes" in run("search", "door.mp4", "g", "--track", 2, fails=True).stderr

    track = sr.read_tracks("door.mp4", "door.csv")[1]
    Image.fromarray(track.frames[20]).save("crop.png")
    Image.fromarray(frame_of("door.mp4", int(track.frame_numbers[20]))).save("whole.png")
    box = "--box", ",".join(map(str, track.boxes[20]))
    asked = ["crop.png"], ["whole.png", *box], ["door.mp4", *box, "--frame", track.frame_numbers[20]]
    distances = [[row["distance"] for row in found(query, "g", *more)] for query, *more in asked]
    assert np.allclose(distances, distances[0])

    run("index", "door.mp4", "--boxes", "door.csv", "--out", "g")
    assert "has no track 77" in run("search", "door.mp4", "g", "--track", 77, fails=True).stderr
    (home / "door.mp4").unlink()
    rows = [
        row for row in found("door.mp4", "g", "--track", 2, "--html", "page.html") if "yard" in row["video"]
    ]
    assert np.allclose([row["distance"] for row in rows], [row["distance"] for row in direct], rtol=1e-5)


def test_a_scene_is_refused_with_the_way_to_do_it(home, footage, write_frames):
    assert "--find" in run("index", "door.mp4", "--model", "a.model", "--out", "g", fails=True).stderr
    assert "--boxes" in run("search", "a.model", footage, "door.mp4", fails=True).stderr
    assert "--track" in run("search", "a.model", "door.mp4", footage, fails=True).stderr
    (write_frames(home / "sequence/img1", [frame_of("door.mp4", 1)]).parent / "seqinfo.ini").touch()
    (home / "sequence/gt").mkdir()
    assert "--find" in run("index", "sequence", "--model", "a.model", "--out", "g", fails=True).stderr
    assert not (home / "g").exists()
    Image.fromarray(frame_of("door.mp4", 1)).save("wide.png")
    assert len(found("a.model", "wide.png", "wide.png", "--crops")) == 1


def test_index_describes_only_what_is_new(home, footage, described, write_frames):
    run("index", footage, "--model", "a.model", "--out", "g", "--no-cache")
    assert len(described) == 12 and "up to date" in run("index", "my footage", footage, "--out", "g").stderr
    write_frames(footage / "p2/cam 2", sr.walker(n_frames=2).frames[:, ::-1])
    shutil.rmtree(footage / "p5")
    assert "12 entries (1 new, 1 replaced" in run("index", footage, "--out", "g").stderr
    assert "10 entries" in run("index", footage, "--out", "g", "--prune").stderr
    assert described[12:] == [str(footage / "p2/cam 2")]
    query = footage / "p0/cam 1"
    saved, direct = found(query, "g"), found("a.model", query, footage)
    assert [row["gallery"] for row in saved] == [row["gallery"] for row in direct] and saved[0]["likely"]
    assert found("a.model", query, "g") == saved


def test_an_unchanged_scene_is_not_cut_again(home, described, monkeypatch):
    line = "index", "door.mp4", "--boxes", "door.csv", "--model", "a.model", "--out", "g"
    run(*line)
    rows = (home / "door.csv").read_text().splitlines()
    (home / "door.csv").write_text("\n".join(row for row in rows if row.split(",")[1] != "1"))
    assert "2 entries (0 new, 1 replaced" in run(*line).stderr and len(described) == 3
    monkeypatch.setattr(sr, "read_tracks", None)
    assert "up to date" in run(*line).stderr


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("index crop.png --model ready --out g", "another model"),
        ("search ready crop.png g", "another model"),
        ("search g crop.png crop.png", "is a gallery, not a model"),
        ("search a.model crop.png", "is a saved model"),
        ("search crop.png", "give QUERY and GALLERY"),
        ("search crop.png g --box 1,2,3", "four numbers"),
        ("search crop.png g --box 1,2,nan,4", "four numbers"),
        ("search door.mp4 g --box 500,1,30,60", "outside the frame of 480×272"),
        ("search door.mp4 g --box 1,1,30,60 --frame 999", "has no frame 999"),
        ("search crop.png g --every 2", "add --find"),
        ("search crop.png g --html g", "also an input"),
        ("index door.mp4 yard.mp4 --boxes door.csv --out g", "there are 1 for 2"),
        ("index door.mp4 --boxes door.csv --find --out g", "one or the other"),
        ("index crop.png nowhere --out g", "does not exist"),
        ("index crop.png --out a.model", "not a star_reid gallery"),
        ("index g --out g", "also an input"),
    ],
)
def test_refusals_leave_the_gallery_as_it_was(home, line, said):
    Image.fromarray(sr.walker(n_frames=1).frames[0]).save("crop.png")
    run("index", "crop.png", "--model", "a.model", "--out", "g")
    before = (home / "g").read_bytes()
    assert said in run(*line.split(), fails=True).stderr and (home / "g").read_bytes() == before


def test_a_long_run_that_fails_keeps_its_finished_scenes(home):
    line = "index door.mp4 yard.mp4 --boxes door.csv --boxes yard.csv --model a.model --out g"
    video = (home / "yard.mp4").read_bytes()
    (home / "yard.mp4").write_bytes(video[:1000])
    assert "yard.mp4" in run(*line.split(), fails=True).stderr
    (home / "yard.mp4").write_bytes(video)
    assert "6 entries (3 new)" in run(*line.split()).stderr


def test_a_search_imports_nothing_slow_that_it_does_not_use(home, footage):
    run("index", footage / "p1", "--out", "g")
    line = ["search", "my footage/p0/cam 1/1.png", "g", "--no-cache", "--json"]
    expected = run(*line).stdout  # this also leaves the kernels compiled
    script = f"from star_reid.cli import main; main({line}, standalone_mode=False); import sys; print(*sys.modules)"
    answer, loaded = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert json.loads(answer) == json.loads(expected) and "sklearn.base" in loaded.split()
    # scikit-learn's base itself imports pandas and scipy.stats.
    slow = ["scipy.signal", "sklearn.svm", "av", "torch", "plotly", "jinja2", "pooch", "motmetrics"]
    assert not set(slow) & set(loaded.split())


def with_a_worker_killed(cluster, program, *words):
    """Run the command on the cluster, and kill the first worker that is seen with a task."""
    cluster.wait_for_workers(2, timeout=120)
    pids = cluster.run(os.getpid)
    line = [program, *map(str, words), "--scheduler", cluster.scheduler.address]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as running:
        while not (busy := [worker for worker, tasks in cluster.processing().items() if tasks]):
            assert running.poll() is None, "no work reached the cluster: " + running.stderr.read()
            time.sleep(0.01)
        os.kill(pids[busy[0]], signal.SIGKILL)
        said = running.communicate(timeout=500)[1]
    assert running.returncode == 0, said


def test_track_on_dask(home, cluster, program, monkeypatch):
    line = "track", "door.mp4", "--detector", "background", "--out"
    with_a_worker_killed(cluster, program, *line, "remote.txt")
    monkeypatch.setenv("STAR_REID_CACHE", str(home / "another cache"))
    run(*line, "local.txt")
    assert (home / "remote.txt").read_text() == (home / "local.txt").read_text() != ""


def test_index_on_dask(home, cluster, program):
    line = "index", "door.mp4", "--boxes", "door.csv", "--model", "a.model", "--no-cache", "--out"
    with_a_worker_killed(cluster, program, *line, "remote")
    run(*line, "local")
    assert found("door.mp4", "remote", "--track", 1) == found("door.mp4", "local", "--track", 1) != []
