"""Someone who is removed stays out, and leaves no picture, descriptor or name behind."""

import json
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from nightly import FPS, PART, found, index, run, seen, walker_in
from PIL import Image

import star_reid as sr
from star_reid.evidence.succession_scores import mistakes_in
from star_reid.explore.review.marks import Marks
from star_reid.search.checkpoints import Checkpoint
from star_reid.search.entries import Cut, portrait_number
from star_reid.search.gallery_files import writing

NAME = "Zoë Quillfeather"


def pieces(content, size=48):
    """Stretches of `content` that would turn up in a file that held it, however it was cut into pages."""
    return [content[at : at + size] for at in range(len(content) // 2, len(content) - size, 4 * size)]


def traces_of(gallery, entries):
    rows = [row.tobytes() for row, _ in gallery.vectors(entries)]
    names = [NAME.encode(), json.dumps(NAME)[1:-1].encode(), b"Quillfeather"]
    return [*names, *(row[:24] for row in rows), *(piece for e in entries for piece in pieces(e.jpeg))]


def held(traces, *places):
    files = [file for place in map(Path, places) for file in (place, *place.rglob("*")) if file.is_file()]
    return {file.name for file in files if any(trace in file.read_bytes() for trace in traces)}


@pytest.mark.parametrize("first", ["boxes", "background"])
def test_a_removed_person_stays_out(streets, first, cache):
    index(streets[0].record("door.mp4", PART), streets[1].record("yard.mp4"), how=first)
    gallery = sr.load_gallery("g")
    traces = traces_of(gallery.name([1, 2], NAME), [gallery[1], gallery[2]])
    gallery.save("g")
    assert held(traces, ".") == {"g"}
    gallery.remove(person=NAME).save("g")
    others = {("door.mp4", 1), ("yard.mp4", 2), ("yard.mp4", 3)}
    for how in (first, "background", "boxes"):
        index("door.mp4", "yard.mp4", how=how)
        assert set(seen()) == others and held(traces, ".") == set()

    shutil.move("yard.mp4", "moved.mp4")
    assert "Left out 1" in index(streets[0].record("door.mp4"), how="background")
    gallery = sr.load_gallery("g")
    with pytest.warns(UserWarning, match="left out.*restore=True"):
        gallery.add(sr.find_tracks("moved.mp4", "background") + sr.read_tracks("door.mp4", "door.csv")[1:2])
    assert {(Path(e.source).name, walker_in(e)) for e in gallery} == {
        ("door.mp4", 1),
        ("door.mp4", 3),
        ("moved.mp4", 2),
        ("moved.mp4", 3),
    }
    index("door.mp4", "--restore", how="background")
    index("door.mp4")
    assert [key for key in sorted(seen()) if key[0] == "door.mp4"] == [("door.mp4", n) for n in (1, 2, 3)]


def test_a_removed_person_is_not_described_again(streets, cache):
    index(streets[0].record("door.mp4"))
    run("forget", "g", "--video", "door.mp4", "--track", 2, "--yes")
    index("door.mp4", how="background")
    assert len(list((cache / "descriptors").iterdir())) == 2


def test_a_removal_outlasts_pruning(streets):
    index(streets[0].record("door.mp4"), streets[1].record("yard.mp4"))
    sr.load_gallery("g").remove(0).save("g")
    Path("door.mp4").unlink()
    assert "3 entries" in index("yard.mp4", "--prune")
    assert "5 entries" in index(streets[0].record("from the backup.mp4"))


def test_removed_pictures_stay_out(streets, footage, write_frames):
    (footage / "p1").rename(footage / NAME)
    index(footage, how=None)
    gallery = sr.load_gallery("g")
    traces = traces_of(gallery, gallery.select(person=NAME))
    gallery.remove(person=NAME).save("g")
    assert held(traces, "g") == set()
    (footage / NAME).rename(footage / "renamed")
    Image.fromarray(sr.walker(9, n_frames=1).frames[0]).save(footage / "renamed/cam 1/3.png")
    for words in ([footage], [footage, "--fps", 7], [footage / "renamed"], [footage / "renamed/cam 2"]):
        assert "Left out 2" in index(*words, how=None) and len(sr.load_gallery("g")) == 10
    assert "12 entries" in index(footage, "--restore", "--fps", 7, how=None)


def test_a_whole_video_is_removed(streets):
    index(streets[0].record("door.mp4"))
    gallery = sr.load_gallery("g").remove(source="door.mp4")
    assert len(gallery.add(sr.find_tracks("door.mp4", "background"))) == 3  # its tracks are swapped
    gallery.save("g")
    assert [entry.key for entry in sr.load_gallery("g")] == [entry.key for entry in gallery]

    gallery.remove(source="door.mp4").save("g")
    assert "Skipped door.mp4" in index("door.mp4", how="background") and seen() == {}
    assert "3 entries" in index("door.mp4", "--restore")


def test_a_track_id_is_not_a_person(streets):
    index(streets[0].record("door.mp4"), streets[1].record("yard.mp4"))
    gallery = sr.load_gallery("g")
    with pytest.raises(ValueError, match=r"track's id.*source=.*track=3.*gallery\.name"):
        gallery.remove(person=3)
    with pytest.raises(ValueError, match="pass source="):
        gallery.remove(track=3)
    assert "--track ID" in run("forget", "g", "--person", 3, "--yes", fails=True).stderr
    assert "--video" in run("forget", "g", "--track", 3, "--yes", fails=True).stderr
    assert sorted((row["track"], row["person"]) for row in found("who.png", "g")) == sorted(
        [(n, None) for n in (1, 2, 3)] * 2
    )

    gallery.name(gallery.select(source="yard.mp4", track=1), 3).remove(person=3).remove(
        source="door.mp4", track=2
    )
    assert [(Path(e.source).stem, e.track) for e in gallery] == [
        ("door", 1),
        ("door", 3),
        ("yard", 2),
        ("yard", 3),
    ]


@pytest.fixture
def site(streets):
    """Two videos, in which track 1 of each is named, and marks on them."""
    index(streets[0].record("door.mp4"), streets[1].record("yard.mp4"))
    gallery = sr.load_gallery("g").name([0, 3], NAME)
    gallery.save("g")
    marks, keys = Marks("search-marks.json"), [entry.key for entry in gallery]
    marks.set(keys[0], "a photo", True, {"a photo": dict(name=f"{NAME}.jpg")})
    for a, b, right in [(0, 3, True), (0, 1, False), (1, 4, True)]:
        marks.set(keys[a], keys[b], right, {keys[g]: dict(name=gallery[g].name) for g in (a, b)})
    Path(".ipynb_checkpoints").mkdir()
    shutil.copy("search-marks.json", ".ipynb_checkpoints/search-marks-checkpoint.json")
    Checkpoint("0" * 64).add(1, np.ones((1, 5)))
    track = gallery[0].tracklet()
    Image.fromarray(track.frames[len(track) // 2]).save("photo.png")
    return gallery


@pytest.mark.parametrize(
    "whom",
    [
        ["--person", NAME],
        ["--video", "door.mp4", "--track", 1, "--confirmed"],
        ["--picture", "photo.png", "--confirmed"],
    ],
)
def test_forget_leaves_no_trace(site, cache, whom):
    gone = [site[0], site[3]]
    described = site.model.describe([entry.tracklet() for entry in gone])
    traces = traces_of(site, gone) + [row[row != 0][:12].tobytes() for row in described]
    keys = [entry.key.encode() for entry in gone]
    before = Path("g").read_bytes()
    assert {"g", "search-marks.json"} < held(traces, ".", cache) and held(traces, cache)

    shown = run("forget", "g", *whom, input="n\n", fails=True).stdout.split("would go from g")[1]
    assert all(entry.name in shown for entry in gone) and site[1].name not in shown and "3 marks" in shown
    assert Path("g").read_bytes() == before and len(Marks("search-marks.json")) == 4

    run("forget", "g", *whom, input="y\n")
    assert held(traces + keys, ".", cache) == set() and not list(cache.rglob("*.jsonl"))
    assert [entry.key for entry in sr.load_gallery("g")] == [site[g].key for g in (1, 2, 4, 5)]
    assert Marks("search-marks.json").get(site[1].key, site[4].key) is True
    index("door.mp4", "yard.mp4", how="background")
    assert {walker for _, walker in seen()} == {2, 3}


def test_forget_takes_no_more_than_it_is_asked_for(site):
    said = run("forget", "g", "--video", "door.mp4", "--track", 1, "--yes").stdout
    assert site[3].name in said.split("would stay")[1] and len(seen()) == 5
    assert "choose some with --rank" in run("forget", "g", "--picture", "who.png", "--yes", fails=True).stderr
    second = found("who.png", "g")[1]["gallery"]
    run("forget", "g", "--picture", "who.png", "--rank", 2, "--yes")
    assert {entry.name for entry in sr.load_gallery("g")} == {entry.name for entry in site[1:]} - {second}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("g", "say whom to forget"),
        ("g --person nobody", "is named 'nobody'"),
        ("g --video door.mp4 --track 9", "no entry has"),
        ("g --video nowhere.mp4", "comes from"),
        ("g --person x --video door.mp4", "say whom to forget"),
        ("g --picture door.mp4", "whole scene"),
        ("g --picture photo.png --rank 7", "no rank 7"),
        ("door.mp4 --person x", "not written by star_reid"),
        ("g --video door.mp4 --marks door.csv", "not a file of marks"),
    ],
)
def test_forget_refuses(site, words, said):
    before = Path("g").read_bytes()
    assert (
        said in run("forget", *words.split(), "--yes", fails=True).stderr and Path("g").read_bytes() == before
    )


def test_no_old_copy_of_a_name_stays_in_a_large_gallery(tmp_path):
    """SQLite's own overwriting misses the rows that it had moved between pages."""
    rng, pixel = np.random.default_rng(0), np.zeros((4, 2, 3), np.uint8)
    model = sr.TAPR(n_segments=1, masks="none").fit(sr.load_dataset("walkers", n_people=4, n_frames=1))
    names = ["who" + rng.bytes(8).hex() + "-" * rng.integers(700) for _ in range(1500)]
    gallery = sr.Gallery(model).add([sr.Tracklet(pixel, name) for name in names])
    gallery.save(path := tmp_path / "g")
    for _ in range(3):
        gallery.remove(rng.choice(len(gallery), 150, replace=False)).save(path)
        left = set(re.findall(rb"who\w{16}", path.read_bytes()))
        assert left == {entry.person[:19].encode() for entry in gallery}


def test_removals_and_names_pass_between_real_detectors(research):
    folder = research / "mot/PETS09-S2L1"
    n = mistakes_in(folder / "video.mp4", folder / "gt/gt.txt", ["background", folder / "det/det.txt"])
    assert n["seen"] > 400 and n["seen back"] < 0.02 * n["seen"] and n["wrongly named"] < 0.03 * n["named"]


def test_a_removal_holds_in_a_folder_that_drops_its_oldest_frames(streets):
    with av.open(streets[0].video) as video:
        frames = [frame.to_image() for frame in video.decode()]
    Path("cam").mkdir()
    for n, frame in enumerate(frames[:60], 1):
        frame.save(f"cam/{n:04}.jpg")
    index("cam", "--fps", FPS, how="background")
    sr.load_gallery("g").name(0, "Ann").remove(2).save("g")
    for n in range(1, 36):
        Path(f"cam/{n:04}.jpg").unlink()
    for n, frame in enumerate(frames[60:], 61):
        frame.save(f"cam/{n:04}.jpg")
    assert "Left out 1" in index("cam", "--fps", FPS, "--prune", how="background")
    assert [(entry.person, entry.footage.name) for entry in sr.load_gallery("g")].count(("Ann", "cam")) == 1
    assert len(sr.load_gallery("g")) == 2


def test_a_removal_holds_when_the_video_is_damaged_or_put_in_another_container(streets):
    index(streets[0].record("door.ts"), how="background")
    gallery = sr.load_gallery("g")
    gallery.name(1, "Bo").remove(0).save("g")
    with av.open("door.ts") as container:
        key = [p for p in container.demux() if p.is_keyframe][portrait_number(gallery[0]) // FPS - 1]
    whole = Path("door.ts").read_bytes()
    Path("door.ts").write_bytes(whole[: key.pos + 376] + whole[key.pos + 188 * 12 :])
    index("door.ts", how="background", fails=True)
    gallery = sr.load_gallery("g")
    gallery.remove([entry for entry in gallery if len(entry.boxes) <= FPS]).save(
        "g"
    )  # smears that seem to move
    assert seen() == {("door.ts", 2): "Bo", ("door.ts", 3): None}

    index(streets[1].record("yard.ts"))
    run("forget", "g", "--video", "yard.ts", "--track", 1, "--yes")
    assert "up to date" in index(streets[1].record("yard.mp4"))
    Path("yard.ts").unlink()
    index("yard.mp4")
    assert [key for key in sorted(seen()) if "yard" in key[0]] == [("yard.mp4", 2), ("yard.mp4", 3)]


def test_forget_reaches_earlier_recordings_of_one_name(streets):
    index(streets[0].record("door.mp4"))
    Path("door.mp4").rename("door.1.mp4")
    run("forget", "g", "--video", "door.1.mp4", "--track", 1, "--yes")
    for n in (1, 2):
        index(streets[n].record("door.mp4"))
    assert "several recordings" in run("forget", "g", "--video", "door.mp4", "--track", 3, "--yes").stdout
    run("forget", "g", "--entry", sr.load_gallery("g")[2].name, "--yes")
    assert [(Path(e.source or "-").name, e.track) for e in sr.load_gallery("g")] == [
        *[("door.1.mp4", 2), ("door.1.mp4", 3), ("-", 2), ("-", 3), ("door.mp4", 1), ("door.mp4", 2)]
    ]
    run("forget", "g", "--video", "door.mp4", "--yes")
    assert set(seen()) == {("door.1.mp4", 2), ("door.1.mp4", 3)}
    with pytest.warns(UserWarning, match="3 of the tracklets were left out"):
        assert len(sr.load_gallery("g").add(sr.read_tracks("door.mp4", "door.csv"))) == 2


def as_format_1_left_it():
    """Take from the gallery what format 1 did not keep."""
    with writing(Path("g")) as database:
        for recording in database.recordings():
            unknown = dict(digests=np.zeros(0, np.uint32), glance="", cut=Cut(None, "format 1"))
            database.put_recording(replace(recording, **unknown))
        for entry in database.entries():
            database.update(replace(entry, pictures=b"", cut_at=0))


def test_a_removal_from_a_converted_gallery_lasts(streets, footage):
    index(streets[0].record("door.mp4"), streets[1].record("yard.mp4"))
    index(footage, how=None)
    as_format_1_left_it()
    run("forget", "g", "--video", "door.mp4", "--yes")
    run("forget", "g", "--person", "p1", "--yes")
    sr.load_gallery("g").name(0, "Ann").save("g")
    for suffix in (".mp4", ".csv"):
        Path("door" + suffix).rename("door.1" + suffix)
    shutil.copy("who.png", footage / "p1/cam 1/3.png")
    index(footage, how=None)
    index(streets[2].record("door.mp4"), "door.1.mp4", "yard.mp4")
    gallery = sr.load_gallery("g")
    assert Counter(e.footage.name for e in gallery if e.footage) == {"door.mp4": 3, "yard.mp4": 3}
    assert len(gallery) == 16 and gallery[0].person == "Ann"


def test_forget_takes_copies_of_the_pictures_and_old_marks(streets, footage):
    (footage / "p1").rename(footage / "Quillfeather")
    index(
        footage,
        footage / "Quillfeather/cam 1",
        shutil.copytree(footage / "Quillfeather/cam 2", "copy"),
        how=None,
    )
    gallery = sr.load_gallery("g")
    Marks("marks.json").set("pruned", gallery[0].key, False, dict(pruned=dict(name="/old/Quillfeather/c3")))
    assert len(gallery) == 16
    run("forget", "g", "--person", "Quillfeather", "--yes")
    assert len(sr.load_gallery("g")) == 10 and held([b"Quillfeather"], "g", "marks.json") == set()


def test_only_a_gallery_with_no_file_takes_a_removal_back(streets, footage):
    entries = sr.read_entries(footage)
    gallery = sr.Gallery(sr.load_model(streets[0].video.with_name("a.model"))).add(entries)
    assert len(gallery.remove(0).add(entries)) == 12
    with pytest.warns(UserWarning, match="left out"):
        assert len(gallery.remove(person="p1").add(entries)) == 10
        gallery.save("g")
        assert len(gallery.remove(0).add(entries)) == 9
