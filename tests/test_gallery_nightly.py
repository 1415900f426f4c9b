"""A gallery that is indexed every night loses nothing, and its places and times are true."""

import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import av
import numpy as np
import pytest
from nightly import FPS, PART, found, index, killed, run, seen, walker_in
from PIL import Image

import star_reid as sr
from star_reid.data import tracks as cutting
from star_reid.data.scenes import scene
from star_reid.explore.review.marks import Marks
from star_reid.explore.review.reviews import Review
from star_reid.search import detectors, finding

NOBODY = dict.fromkeys((1, 2, 3))
forks = pytest.mark.skipif(os.name == "nt", reason="needs fork and signals")


def of(video, people=NOBODY):
    return {(video, walker): person for walker, person in people.items()}


def name(video, walker, person):
    gallery = sr.load_gallery("g")
    gallery.name([e for e in gallery.select(source=video) if walker_in(e) == walker], person).save("g")


# Nothing is lost


@pytest.mark.parametrize("before", ["nothing", "a gallery", "format 1"])
def test_runs_at_once_all_land(streets, program, before, repo):
    model = ["--model", os.environ["QUICK_MODEL"]]
    if before == "a gallery":
        index(streets[3].record("old.mp4"))
    elif before == "format 1":
        shutil.copy(repo / "tests/galleries-v1/cdpm.gallery", "g")
        model = []
    videos = [streets[n].record(f"{n}.mp4") for n in (0, 1, 2)]
    lines = [[program, "index", v, "--boxes", v.with_suffix(".csv"), *model, "--out", "g"] for v in videos]
    runs = [subprocess.Popen(line, stderr=subprocess.PIPE, text=True) for line in [*lines, lines[0]]]
    for each in runs:
        said = each.communicate()[1]
        assert each.returncode == 0, said
    assert len(sr.load_gallery("g")) == 9 + {"nothing": 0, "a gallery": 3, "format 1": 4}[before]


def test_the_second_writer_waits(streets, program):
    index(streets[0].record("door.mp4"))
    line = [program, "index", streets[1].record("yard.mp4"), "--boxes", "yard.csv", "--out", "g"]
    with closing(sqlite3.connect("g", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        waiting = subprocess.Popen(line, stderr=subprocess.PIPE, text=True)
        assert "Waiting for another program" in waiting.stderr.readline()
    assert "6 entries (3 new)" in waiting.communicate()[1] and waiting.returncode == 0


def test_a_save_lands_beside_a_run(streets):
    index(streets[0].record("door.mp4"))
    gallery = sr.load_gallery("g")
    index(streets[1].record("yard.mp4"))
    gallery.remove(0).name(0, "Bo").save("g")
    assert len(gallery) == 2 and seen() == of("door.mp4", {2: "Bo", 3: None}) | of("yard.mp4")


def test_a_name_and_a_removal_reach_tracks_that_were_replaced_meanwhile(streets):
    index(streets[0].record("door.mp4", PART))
    gallery = sr.load_gallery("g")
    index(streets[0].record("door.mp4"), how="background")
    gallery.remove(0).name(0, "Bo").save("g")
    assert seen() == of("door.mp4", {2: "Bo", 3: None})


def test_saving_a_new_gallery_over_a_file(streets):
    model = sr.load_model(os.environ["QUICK_MODEL"])
    door, yard = (
        sr.read_tracks(streets[n].record(f"{v}.mp4"), f"{v}.csv") for n, v in enumerate(["door", "yard"])
    )
    first, second = sr.Gallery(model).add(door), sr.Gallery(model).add(yard)
    first.remove(0).name(0, "Bo").save("g")
    second.save("g")  # it cannot have known of the first
    assert seen() == of("door.mp4", {2: "Bo", 3: None}) | of("yard.mp4")

    with pytest.warns(UserWarning, match="1 of the tracklets were left out"):
        sr.Gallery(sr.TAPR(n_segments=2, masks="none").fit(door + door)).add(door).save("g")
    assert seen() == of("door.mp4", {2: "Bo", 3: None}) and sr.load_gallery("g").model.n_segments == 2
    with pytest.raises(ValueError, match="another model"):
        first.name(0, "Cy").save("g")


def test_a_backup_does_not_take_the_changes_from_the_gallery(streets):
    index(streets[0].record("door.mp4"))
    gallery = sr.load_gallery("g")
    gallery.name(0, "Ann").save("backup")
    gallery.remove(1).save("g")
    gallery.save("backup")
    assert seen("g") == seen("backup") == of("door.mp4", {1: "Ann", 3: None})


@pytest.mark.parametrize("how", ["boxes", "background"])
def test_what_was_said_in_python_outlasts_an_index(streets, how):
    video = streets[0].record("door_20270105_0800.mp4")
    told = dict(people={1: "Ann", 2: None, 3: 7}, camera="gate", start="2027-03-01 09:30")
    sr.Gallery(sr.load_model(os.environ["QUICK_MODEL"])).add(
        sr.read_tracks(video, streets[0].boxes, **told)
    ).save("g")
    name(video, 2, "Bo")
    for each in (how, "background", "boxes"):
        index(video, how=each)
        assert seen() == of(video.name, {1: "Ann", 2: "Bo", 3: 7})
        assert {(e.camera, e.start) for e in sr.load_gallery("g")} == {("gate", datetime(2027, 3, 1, 9, 30))}


def test_a_named_track_outlasts_a_detector_that_misses_it(streets):
    index(streets[0].record("door.mp4"))
    name("door.mp4", 1, "Ann")
    boxes = streets[0].boxes
    boxes[boxes.id == 3].assign(id=1).to_csv("door.csv", index=False)
    index("door.mp4")
    assert seen() == of("door.mp4", {1: "Ann", 3: None}) and len({e.track for e in sr.load_gallery("g")}) == 2


@pytest.mark.parametrize("paths", [("crops", "crops/ann"), ("crops/ann", "crops")])
def test_folder_labels_do_not_depend_on_the_last_folder_read(streets, write_frames, paths):
    for n, folder in enumerate(["ann/c1", "ann/c2", "bo/c1"]):
        write_frames(Path("crops", folder), sr.walker(n, n_frames=2).frames)
    for path in paths:
        index(path, how=None)
    gallery = sr.load_gallery("g")
    assert [(e.person, e.camera) for e in gallery] == [("ann", "c1"), ("ann", "c2"), ("bo", "c1")]

    gallery.name(2, "Robert").save("g")
    shutil.copy("who.png", "crops/bo/c1/3.png")
    index("crops", how=None)
    now = sr.load_gallery("g")[2]
    assert (now.person, now.key, len(now.files)) == ("Robert", gallery[2].key, 3)


@pytest.mark.parametrize("then", ["door.1.mp4", "monday.mp4"])
def test_a_recorder_renames_its_file_and_starts_another(streets, then):
    index(streets[0].record("door.mp4"))
    name("door.mp4", 1, "Ann")
    Path("door.mp4").rename(then)
    assert "6 entries (3 new)" in index(streets[1].record("door.mp4"))
    assert seen() == of(then, NOBODY | {1: "Ann"}) | of("door.mp4")
    assert "up to date" in index(
        then, "--boxes", streets[0].record("../copy.mp4").with_suffix(".csv"), how=None
    )
    gallery = sr.load_gallery("g")
    assert gallery[0].name.startswith(f"{then}, track 1") and len({entry.camera for entry in gallery}) == 1


@pytest.mark.parametrize("suffix", [".mp4", ".ts", ".mkv"])
@pytest.mark.parametrize("how", ["boxes", "background", "python"])
def test_a_recording_that_has_grown_keeps_its_names_and_marks(streets, how, suffix):
    def catch_up(video):
        if how != "python":
            return index(video, how=how)
        gallery = (
            sr.load_gallery("g")
            if Path("g").exists()
            else sr.Gallery(sr.load_model(os.environ["QUICK_MODEL"]))
        )
        return gallery.add(sr.find_tracks(video, "background")).save("g")

    catch_up(video := streets[0].record("door" + suffix, PART))
    index(streets[1].record("yard.mp4"))
    name(video, 2, "Bo")
    before = sr.load_gallery("g")
    Marks("marks.json").set(before[0].key, before[3].key, True)
    catch_up(streets[0].record(video))
    assert seen() == of(video.name, NOBODY | {2: "Bo"}) | of("yard.mp4")
    after = sr.load_gallery("g")
    review = Review(after, None, 3, Marks("marks.json"))
    [[grown, _]] = [sorted(person, key=lambda entry: entry.name) for person in review.people()]
    assert review.absent() == 0 and grown.track == before[0].track and grown.frame_numbers[-1] > PART + 10
    assert len({entry.track for entry in after.select(source=video)}) == 3


def test_marked_tracks_that_become_one_keep_the_marks_of_all(streets):
    def indexed_in_pieces(count):
        """Walker 1's tracks, after a tracker has given them `count` ids in turn."""
        boxes = streets[0].boxes.copy()
        frames = boxes.frame[boxes.id == 1]
        boxes.loc[frames.index, "id"] = 10 + count * (frames - frames.min()) // len(frames)
        boxes.to_csv("door.csv", index=False)
        index("door.mp4")
        return [entry for entry in sr.load_gallery("g").select(source="door.mp4") if entry.track >= 10]

    def said():
        review = Review(sr.load_gallery("g"), None, 3, Marks("marks.json"))
        assert review.absent() == 0
        return [[review.marks.get(piece.key, other.key) for piece in pieces] for other in yard]

    streets[0].record("door.mp4")
    index(streets[1].record("yard.mp4"))
    yard, pieces = list(sr.load_gallery("g")), indexed_in_pieces(4)
    Marks("marks.json").set(pieces[0].key, pieces[3].key, True)
    for piece, other, right in zip(pieces, yard, [True, False, True]):
        Marks("marks.json").set(piece.key, other.key, right)
    shutil.copy("marks.json", "as made.json")
    old_tracks = [piece.tracklet() for piece in pieces]

    pieces = indexed_in_pieces(2)
    assert said() == [[True, None], [False, None], [None, True]]
    pieces = indexed_in_pieces(1)
    assert said() == [[True], [False], [True]]
    review = Review(sr.load_gallery("g"), old_tracks, 3, Marks("marks.json"))
    assert review.queries == [pieces[0].key]
    review.mark(pieces[0].key, yard[1].key, None)
    assert said() == [[True], [None], [True]]

    run("forget", "g", "--video", "yard.mp4", "--track", yard[0].track, "--confirmed", "--yes")
    assert [entry.key for entry in sr.load_gallery("g").select(source="yard.mp4")] == [yard[1].key]
    assert len(sr.load_gallery("g").select(source="door.mp4")) == 2
    assert not Marks("marks.json") and not Marks("as made.json")


def test_only_the_end_of_a_grown_recording_is_searched(streets):
    index(streets[0].record("door.mp4", 72), how="background")
    first = sr.load_gallery("g")[0]
    said = index(streets[0].record("door.mp4"), how="background")
    searched = int(said.split("camera, in ")[1].split()[0])
    assert searched < 60 and seen() == of("door.mp4") and sr.load_gallery("g")[0].jpeg == first.jpeg


def test_footage_that_was_encoded_again_is_the_same_recording(streets):
    index(streets[0].record("door.mp4"))
    sr.load_gallery("g").name(0, "Ann").remove(1).save("g")
    with av.open(streets[0].video) as source, av.open("door.mp4", "w") as out:
        stream = out.add_stream("mpeg4", FPS, width=480, height=272, options={"qmax": "3"})
        for frame in source.decode():
            out.mux(stream.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(format="rgb24"))))
        out.mux(stream.encode())
    index("door.mp4")
    assert seen() == of("door.mp4", {1: "Ann", 3: None})


@pytest.mark.parametrize("mount_point_stays", [False, True])
def test_prune_leaves_a_drive_that_is_not_mounted(streets, write_frames, mount_point_stays):
    write_frames(Path("drive/crops/ann/c1"), sr.walker(n_frames=2).frames)
    index("drive/crops/ann/c1/1.png", "drive/crops", how=None)
    index(*(streets[n].record(path) for n, path in enumerate(["drive/a.mp4", "here/b.mp4", "here/c.mp4"])))
    shutil.move("drive", "../unplugged")
    if mount_point_stays:
        Path("drive").mkdir()
    Path("here/c.mp4").unlink()
    said = index("here/b.mp4", "--prune")
    assert "8 entries (0 new, 3 replaced or removed)" in said and "not mounted" in said
    assert str(Path("drive").resolve()) in said
    run("forget", "g", "--source", "drive", "--yes")
    assert seen() == of("b.mp4")


def test_damage_stops_nothing_and_is_reported(streets):
    for n in (0, 1, 2):
        streets[n].record(f"night/{n}.ts").with_suffix(".csv").unlink()
    whole = Path("night/1.ts").read_bytes()
    with av.open("night/1.ts") as container:
        packet = [p for p in container.demux() if p.size][32]
    Path("night/1.ts").write_bytes(whole[: packet.pos + 188] + whole[packet.pos + 376 :])
    Path("night/3.mp4").write_bytes(streets[3].video.read_bytes()[:50_000])  # it has no index yet
    for _ in range(2):
        problems = index("night", how="background", fails=True).split("not all could be indexed")[1]
        assert "1.ts is damaged from 0:06" in problems and "3.mp4" in problems and "2.ts" not in problems
        assert seen() == of("0.ts") | of("1.ts") | of("2.ts")
    for entry in sr.load_gallery("g").select(source="night/1.ts"):
        truth = streets[1].boxes.query(f"id == {walker_in(entry)}").frame
        assert np.allclose(entry.times[[0, -1]], (np.array([truth.min(), truth.max()]) - 1) / FPS, atol=0.5)
        assert len(entry.tracklet()) == len(entry.boxes)


def test_a_file_that_is_still_being_written(streets):
    whole = streets[0].record("door.mkv").read_bytes()
    Path("door.mkv").write_bytes(whole[: len(whole) // 2])
    assert "door.mkv is damaged" in index("door.mkv", how="background", fails=True)
    name("door.mkv", 1, "Ann")
    Path("door.mkv").write_bytes(whole)
    index("door.mkv", how="background")
    assert seen() == of("door.mkv", NOBODY | {1: "Ann"})


@pytest.mark.parametrize("bad", ["p1/cam 1/1.png", "p1/cam 1/2.png"])
def test_an_unreadable_picture_stops_no_other(streets, footage, bad):
    (footage / bad).write_bytes((footage / bad).read_bytes()[:200])
    (footage / "p9/cam 1").mkdir(parents=True)
    (footage / "p9/cam 1/clip.mp4").write_bytes(b"no video")
    problems = index(footage, how=None, fails=True).split("not all could be indexed")[1]
    assert str(footage / bad) in problems and "clip.mp4" in problems and len(sr.load_gallery("g")) == 11


@forks
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM] if os.name != "nt" else [])
@pytest.mark.parametrize("is_first", [False, True])
def test_a_killed_save_changes_nothing_and_leaves_nothing(streets, how, is_first):
    index(streets[0].record("door.mp4"), out="other" if is_first else "g")
    gallery = sr.load_gallery("other" if is_first else "g")
    gallery.add(sr.read_tracks(streets[1].record("yard.mp4"), "yard.csv")).remove(0)
    files = set(Path().iterdir()) | {Path("g")}
    assert killed(lambda: gallery.save("g"), 10**6, how) == -how
    if is_first:
        with pytest.raises(ValueError, match="first save did not finish"):
            sr.load_gallery("g")
    else:
        assert seen() == of("door.mp4")
    assert gallery[-1].jpeg not in Path("g").read_bytes()
    gallery.save("g")
    assert len(seen()) == 5 and set(Path().iterdir()) == files and Path("g").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("command", ["index", "track"])
def test_no_cache_writes_no_detections(streets, cache, monkeypatch, command):
    def look(*arguments):
        written.extend(cache.rglob("*.jsonl"))
        return moving_boxes(*arguments)

    moving_boxes, video = detectors.moving_boxes, streets[0].record("door.mp4", 10)
    monkeypatch.setattr(detectors, "moving_boxes", look)
    for more, out in [(["--no-cache"], "a"), ([], "b")]:
        written = []
        run(command, video, "--detector", "background", "--out", out, *more)
        assert bool(written) != bool(more)


# Places and times are true


@pytest.mark.parametrize("then", ["nothing", "index", "add"])
def test_search_does_not_point_into_other_footage(streets, then):
    index(streets[0].record("door.mp4"))
    streets[1].record("door.mp4")
    if then == "index":
        index("door.mp4")
    elif then == "add":
        sr.load_gallery("g").add(sr.read_tracks("door.mp4", "door.csv")).save("g")
    gallery = sr.load_gallery("g")
    with pytest.warns(UserWarning, match="overwritten.*door.mp4"):
        table = gallery.search(sr.read_entries("who.png"))
    assert table.footage.value_counts().to_dict() == {"overwritten": 3} | (
        {} if then == "nothing" else {"present": 3}
    )
    assert table.video.isna().tolist() == (table.footage == "overwritten").tolist()
    assert "overwritten" in run("search", "who.png", "g", "--html", "page.html").stderr
    with pytest.raises(ValueError, match=r"overwritten|has changed"):
        gallery[0].tracklet()
    if then == "nothing":
        assert "no tracks of door.mp4" in run("search", "door.mp4", "g", "--track", 1, fails=True).stderr
    else:
        assert len(found("door.mp4", "g", "--track", 1)) == 5 and len(gallery.select(source="door.mp4")) == 3
        assert "3 entries" in index("door.mp4", "--prune")


@pytest.mark.parametrize("how", ["rename", "copy"])
def test_the_folder_of_gallery_and_footage_is_moved(streets, write_frames, monkeypatch, how):
    index(streets[0].record("videos/door.mp4"), streets[1].record("../outside/yard.mp4"))
    write_frames(Path("crops/ann"), sr.walker(n_frames=2).frames)
    write_frames(Path("crops/bo"), sr.walker(2, n_frames=2).frames)
    index("crops", how=None)
    old, new = Path.cwd(), Path.cwd().parent / "archive/2027 site"
    new.parent.mkdir()
    monkeypatch.chdir(old.parent)
    old.rename(new) if how == "rename" else shutil.copytree(old, new)
    monkeypatch.chdir(new)
    gallery = sr.load_gallery("g")
    assert [Path(e.source).is_relative_to(new) for e in gallery] == [True] * 3 + [False] * 3 + [True] * 2
    assert all(len(entry.tracklet()) for entry in gallery) and len(gallery.add(sr.read_entries("crops"))) == 8
    assert {row["footage"] for row in found("videos/door.mp4", "g", "--track", 1)} == {"present", None}
    assert "up to date: 8" in index("videos/door.mp4", "--prune") and "up to date: 8" in index(
        "crops", how=None
    )
    index(streets[2].record("videos/door_20270106_0800.mp4"))
    assert len({entry.camera for entry in sr.load_gallery("g")}) == 3


def test_the_gallery_alone_is_moved(streets):
    index(streets[0].record("door.mp4"))
    streets[1].record("elsewhere/door.mp4")
    shutil.move("g", "elsewhere/g")
    assert {row["video"] for row in found("who.png", "elsewhere/g")} == {str(Path("door.mp4").resolve())}
    assert {entry.source for entry in sr.load_gallery("elsewhere/g")} == {str(Path("door.mp4").resolve())}


def test_index_relinks_moved_footage(streets, monkeypatch):
    index(streets[0].record("new/door.mp4"))
    name("new/door.mp4", 1, "Ann")
    shutil.move("new", "old")
    assert {row["footage"] for row in found("who.png", "g")} == {"missing"}
    monkeypatch.setattr(cutting, "read_tracks", None)
    assert "3 entries (0 new)" in index("old/door.mp4")
    assert {(row["footage"], row["video"]) for row in found("who.png", "g")} == {
        ("present", str(Path("old/door.mp4").resolve()))
    }
    assert seen() == of("door.mp4", NOBODY | {1: "Ann"})


def test_a_copy_is_the_same_recording(streets):
    index(streets[0].record("door.mp4"), streets[0].record("backup/copy.mp4"), streets[1].record("yard.mp4"))
    assert seen() == of("door.mp4") | of("yard.mp4")
    Path("door.mp4").unlink()
    assert {row["footage"] for row in found("who.png", "g")} == {"present"}
    index("yard.mp4", "--prune")
    assert seen() == of("copy.mp4") | of("yard.mp4")


def cameras():
    return {
        Path(entry.source).relative_to(Path.cwd()).as_posix(): entry.camera for entry in sr.load_gallery("g")
    }


def test_cameras(streets, monkeypatch):
    site = Path.cwd()
    for n, side in enumerate(["north", "south"]):
        streets[n].record(f"{side}/cam.mp4")
        with monkeypatch.context() as elsewhere:
            elsewhere.chdir(side)
            index("cam.mp4", out=site / "g")
    index(streets[2].record("north/cam_2027-01-06_0800.mp4"))
    north, south, later = cameras().values()
    assert north == later == str(site / "north/cam.mp4") != south

    assert "from the camera gate" in index("south/cam.mp4", "--camera", "gate")
    index("south/cam.mp4", streets[3].record("south/cam_2027-01-06_0800.mp4"), how="background")
    assert [camera for path, camera in cameras().items() if "south" in path] == ["gate", "gate"]
    index("north/cam.mp4", "south/cam.mp4", "--camera", "A", "--camera", "B")
    assert (cameras()["north/cam.mp4"], cameras()["south/cam.mp4"]) == ("A", "B")


@pytest.mark.parametrize(
    ("video", "tags", "stated", "start", "said"),
    [
        ("door.mp4", {}, [], None, "no known start"),
        ("door_2027-01-05_08-00-00.mp4", {}, [], "2027-01-05T08:00:00", "by the file's name"),
        (
            "20270105_0800.mp4",
            dict(creation_time="2027-01-05T07:00:00Z"),
            [],
            "2027-01-05T07:00:00Z",
            "creation time",
        ),
        (
            "20270105_0800.mp4",
            {},
            ["--start", "2027-07-01 23:59:58+02:00"],
            "2027-07-01T23:59:58+02:00",
            "as stated",
        ),
    ],
)
def test_clock_times(streets, video, tags, stated, start, said):
    os.utime(streets[0].record(video, **tags), (1.8e9, 1.8e9))
    assert said in index(video, *stated)
    index(video, how="background")
    rows, table = found("who.png", "g"), sr.load_gallery("g").search(sr.read_entries("who.png"))
    if start is None:
        assert {row["start_time"] for row in rows} == {None} and table.end_time.isna().all()
        return
    began = datetime.fromisoformat(start)
    for row, in_python in zip(rows, table.itertuples()):
        for end in ("start", "end"):
            time = datetime.fromisoformat(row[f"{end}_time"])
            assert (time - began).total_seconds() == row[end] and time.utcoffset() == began.utcoffset()
            assert getattr(in_python, f"{end}_time") == time
    run("search", "who.png", "g", "--html", "page.html")
    first = datetime.fromisoformat(rows[0]["start_time"]).isoformat(" ", "seconds")
    assert first in Path("page.html").read_text("utf-8") and first in run("search", "who.png", "g").stdout


def test_a_start_can_be_put_right_without_cutting_again(streets, monkeypatch):
    index(streets[0].record("a.mp4"), streets[1].record("b_20270105_0800.mp4"))
    monkeypatch.setattr(cutting, "read_tracks", None)
    index("a.mp4", "--start", "2027-01-05 07:00Z")
    assert {e.start for e in sr.load_gallery("g")} == {
        datetime(2027, 1, 5, 7, tzinfo=UTC),
        datetime(2027, 1, 5, 8),
    }
    assert len(found("who.png", "g")) == len(sr.load_gallery("g").search(sr.read_entries("who.png"))) == 6
    assert "there are 1 for 2" in index(
        "a.mp4", "b_20270105_0800.mp4", "--start", "2027-01-05 07:00", fails=True
    )
    assert "a date and a time" in index("a.mp4", "--start", "05/01/2027 07:00", fails=True)
    assert "name each video" in index(".", "--start", "2027-01-05 07:00", how="background", fails=True)


# Smaller faults


def test_a_tracklet_that_is_given_twice_is_added_once(streets, footage):
    tracks = sr.read_tracks(streets[0].record("door.mp4"), "door.csv")
    mixed = [tracks[1], *sr.read_entries(footage)[:2], tracks[0], sr.walker(n_frames=1), tracks[2]]
    gallery = sr.Gallery(sr.load_model(os.environ["QUICK_MODEL"])).add(mixed + mixed)
    assert [entry.name for entry in gallery] == [tracklet.name for tracklet in mixed]


@pytest.mark.parametrize(("first", "match"), [(0, None), (1, None), (500, "order")])
def test_a_track_is_cut_again_from_a_folder_of_frames(streets, first, match):
    Path("frames").mkdir()
    with av.open(streets[0].video) as video:
        for n, frame in zip(range(first, first + 20), video.decode()):
            frame.to_image().save(f"frames/{n:04}.jpg")
    boxes = streets[0].boxes.query("frame <= 20")
    [track] = sr.read_tracks("frames", boxes, match=match, first_frame=1)
    sr.Gallery(sr.load_model(os.environ["QUICK_MODEL"])).add(track).name(0, "Ann").save("g")
    expected = track.fingerprint()
    del track
    again = sr.load_gallery("g")[0].tracklet()
    assert (again.fingerprint(), again.person) == (expected, "Ann")


def test_index_keeps_crops_no_larger_than_the_model_needs(streets, monkeypatch):
    Path("frames").mkdir()
    for n, frame in enumerate(sr.walker(n_frames=4).frames, 1):
        Image.fromarray(frame).resize((320, 640)).save(f"frames/{n}.png")
    Path("frames.csv").write_text("".join(f"{n},1,10,10,300,600\n" for n in (1, 2, 3, 4)))
    kept, add = [], cutting.Spool.add
    monkeypatch.setattr(cutting.Spool, "add", lambda spool, crop: kept.append(crop.shape) or add(spool, crop))
    index("frames", "--boxes", "frames.csv", how=None)
    assert kept == [(128, 64, 3)] * 4
    gallery, whole = sr.load_gallery("g"), sr.read_tracks("frames", "frames.csv")
    assert gallery.distances(whole) == pytest.approx(0, abs=1e-4) and len(gallery.add(whole)) == 1
    assert gallery[0].key == whole[0].fingerprint()  # so marks hold for a gallery of any working size

    monkeypatch.setattr(cutting, "MOST_IN_MEMORY", 0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: type("Usage", (), dict(free=0)))
    said = index("frames", "--boxes", "frames.csv", how=None, out="other", fails=True)
    assert "STAR_REID_CACHE" in said and "max_height" not in said


def test_a_better_default_detector_makes_tracks_out_of_date(streets, monkeypatch):
    def true_boxes(*_):
        return detectors.Listed(
            streets[0].boxes.assign(id=-1), finding.Recording("door.mp4"), None, None, None
        )

    streets[0].record("door.mp4")
    monkeypatch.setattr(finding, "Network", true_boxes)
    said = []
    for is_installed in (False, False, True, True, False):
        monkeypatch.setattr(finding.networks, "installed", lambda is_installed=is_installed: is_installed)
        monkeypatch.setattr(finding.networks, "check_device", lambda _: None)
        said.append(index("door.mp4", "--find", how=None))
    assert ["up to date" in each for each in said] == [False, True, False, True, True]
    assert seen() == of("door.mp4")


def test_a_recording_that_was_made_again_with_more_frames(streets):
    scene("door.mp4", people=3, fps=FPS, spacing=4, seconds=8)
    index("door.mp4", how="background")
    sr.load_gallery("g").name(1, "Bo").remove(0).save("g")
    scene("door.mp4", people=3, fps=FPS, spacing=4)
    index("door.mp4", how="background")
    assert seen() == of("door.mp4", {2: "Bo", 3: None})


def test_prune_leaves_a_file_that_cannot_be_read_just_now(streets):
    index(streets[0].record("door.mp4"), streets[1].record("yard.mp4"))
    Path("door.mp4").write_bytes(Path("door.mp4").read_bytes()[:9000])  # it is being copied back
    assert "up to date: 6" in index("yard.mp4", "--prune")


def test_prune_is_not_misled_by_a_camera_s_name_or_a_marker(streets, write_frames):
    for n, folder in enumerate(["mnt/door/ann", "mnt/door/bo", "mnt/hall/cy", "mnt/hall/di"]):
        write_frames(Path(folder), sr.walker(n, n_frames=1).frames)
    index("mnt/door", "mnt/hall", "--camera", "door", "--camera", "hall", how=None)
    index(streets[0].record("nvr/a.mp4"))
    shutil.rmtree("mnt/door"), shutil.rmtree("nvr"), Path("nvr").mkdir(), Path("nvr/NOT_MOUNTED").touch()
    said = index("mnt/door", "mnt/hall", "--prune", how=None, fails=True)
    assert "up to date: 7" in said and said.count("Kept") == 2 and "mnt/door does not exist" in said


def test_a_missing_path_stops_no_other(streets):
    Path("empty").mkdir()
    said = index("gone", "empty", streets[0].record("door.mp4"), how="background", fails=True)
    assert "gone does not exist" in said and "empty holds no" in said and seen() == of("door.mp4")


def test_a_moved_recording_that_lost_its_end_is_relinked(streets):
    index(streets[0].record("new/door.mp4"), streets[1].record("new/yard.mp4"))
    Path("new/door.mp4").unlink()
    index(streets[0].record("old/cut.mp4", 60), "--prune")
    assert seen() == of("cut.mp4") | of("yard.mp4")


def test_a_named_camera_outlasts_its_videos(streets):
    index(streets[0].record("in/cam1.mp4"), "--camera", "front")
    for suffix in (".mp4", ".csv"):
        Path("in/cam1" + suffix).rename("monday" + suffix)
    index("monday.mp4", streets[1].record("in/cam1.mp4"))
    Path("monday.mp4").unlink(), Path("in/cam1.mp4").unlink()
    index(streets[2].record("in/other.mp4"), "--prune")
    index(streets[3].record("in/cam1.1.mp4"))
    assert cameras() == {"in/other.mp4": str(Path("in/other.mp4").resolve()), "in/cam1.1.mp4": "front"}


def test_a_manifest_names_the_cameras_of_scenes(streets):
    Path("list.csv").write_text(f"path,person,camera\n{streets[0].record('a.mp4', PART)},x,north\n")
    index("list.csv", how="background")
    assert cameras() == {"a.mp4": "north"}


def test_a_start_is_put_right_in_the_name(streets):
    index(streets[0].record("20270105_0800.mp4"))
    Path("20270105_0800.mp4").unlink()
    assert "09:00:00, by the file's name" in index(streets[0].record("20270105_0900.mp4"))


def test_a_name_stays_with_its_pictures(streets, write_frames):
    for n, folder in enumerate(["crops/t1", "crops/t2"]):
        write_frames(Path(folder), sr.walker(n, n_frames=2).frames)
    index("crops", "who.png", how=None)
    sr.load_gallery("g").name(0, "Ann").name(2, "Bo").save("g")
    shutil.move("crops", "moved"), shutil.copy("who.png", "moved/t1/3.png")
    Image.fromarray(sr.walker(9, n_frames=1).frames[0]).save("who.png")
    index("moved", "who.png", how=None)
    held = {(entry.person, Path(entry.source or "-").name) for entry in sr.load_gallery("g")}
    assert held == {("Ann", "t1"), ("t2", "t2"), ("Bo", "-"), (None, "who.png")}
    assert "3 entries" in index("who.png", "--prune", how=None)


def test_other_people_in_a_mostly_empty_view_are_another_recording(streets):
    for person in (1, 2):
        scene("door.mp4", people=[person], fps=FPS, seconds=150).to_csv("door.csv", index=False)
        index("door.mp4")
        sr.load_gallery("g").name(-1, f"walker {person}").save("g")
    assert [(e.person, e.source is None) for e in sr.load_gallery("g")] == [
        ("walker 1", True),
        ("walker 2", False),
    ]
