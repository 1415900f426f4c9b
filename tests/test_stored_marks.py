"""Marks that an earlier version wrote still open, and can be found and forgotten."""

import json
import shutil
from pathlib import Path

import pytest

import star_reid as sr
from star_reid.explore import search_lab
from star_reid.explore.review.marks import Marks, marks_in

GALLERIES = Path(__file__).parent / "galleries-v1"
# Written by `Marks.set` as of commit 5cb2468, about ready.gallery and visitor.png. Never regenerate it.
FORMAT_1 = Path(__file__).parent / "marks-v1" / "search-marks.json"

DOOR_1, DOOR_2 = "door.mp4, track 1, frames 7-28", "door.mp4, track 2, frames 16-32"
YARD_1, YARD_2 = "yard.mp4, track 1, frames 13-38", "yard.mp4, track 2, frames 7-22"
VISITOR = "Zoë at the 入口"
SAID = {
    (DOOR_1, YARD_1): True,
    (DOOR_1, YARD_2): False,
    (VISITOR, DOOR_2): True,
    (DOOR_2, YARD_2): True,
    (VISITOR, "walker 6"): False,
}


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(FORMAT_1, tmp_path))


def by_name(marks):
    return {tuple(sorted(marks.about[key]["name"] for key in keys)): was for keys, was in marks.said.items()}


def key_of(marks, name):
    [key] = [key for key, facts in marks.about.items() if facts["name"] == name]
    return key


def test_marks_of_format_1_open_whole(path, tmp_path):
    gallery = sr.load_gallery(shutil.copy(GALLERIES / "ready.gallery", tmp_path))
    [visitor] = sr.read_entries(GALLERIES / "visitor.png")
    marks = Marks(path)
    assert by_name(marks) == SAID
    named = [gallery[0], gallery[1], gallery[4], gallery[5], gallery[8]]
    assert [marks.about[entry.key]["name"] for entry in named] == [DOOR_1, DOOR_2, YARD_1, YARD_2, "walker 6"]
    assert marks.about[visitor.fingerprint()] == dict(name=VISITOR)

    lab = search_lab(gallery, [visitor], marks=path)
    assert [{entry.key for entry in person} for person in lab.people] == [
        {gallery[0].key, gallery[4].key},
        {gallery[1].key, gallery[5].key, visitor.fingerprint()},
    ]
    assert lab.contradictions == [] and path.read_bytes() == FORMAT_1.read_bytes()

    lab.mark([match.entry.key for match in lab.matches].index(gallery[5].key) + 1)
    assert marks.said.items() < Marks(path).said.items()


def test_forgetting_leaves_no_trace(path):
    marks, other = Marks(path), Marks(path)
    gone = [key_of(marks, VISITOR), key_of(marks, DOOR_2)]
    other.set(gone[0], key_of(marks, YARD_1), False)  # after `marks` was read
    assert marks.forget(iter(gone)) == 4
    assert by_name(marks) == by_name(Marks(path)) == {(DOOR_1, YARD_1): True, (DOOR_1, YARD_2): False}
    other.set(key_of(marks, YARD_1), key_of(marks, YARD_2), False)  # it must not bring them back
    assert not [trace for trace in (*gone, "Zo", DOOR_2) if trace in path.read_text()]


def test_forgetting_someone_with_no_marks_writes_nothing(path):
    before = path.stat()
    assert Marks(path).forget(["a stranger"]) == Marks(path.with_name("new.json")).forget(["a stranger"]) == 0
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert list(path.parent.iterdir()) == [path]


def test_a_name_with_no_mark_is_forgotten_too(path):
    key = key_of(Marks(path), VISITOR)
    path.write_text(json.dumps(json.loads(path.read_text()) | dict(marks=[])))
    assert Marks(path).forget(key) == 0 and "Zo" not in path.read_text()


def test_marks_are_found_under_any_name(path):
    folder, held = path.parent, json.loads(path.read_text())
    edited = json.dumps(held, indent=8, ensure_ascii=False)
    (folder / "Tuesday.JSON").write_text(edited, "utf-8-sig", newline="\r\n")
    (folder / ".tight.json").write_text(json.dumps(held, separators=",:"))
    (folder / "empty.json").touch()
    (folder / "notes.json").write_text('{"todo": "star_reid marks"}')
    (folder / "below.json").mkdir()
    shutil.copy(path, folder / "below.json")
    assert {found.name for found in marks_in(folder)} == {".tight.json", "Tuesday.JSON", path.name}
    assert all(by_name(Marks(found)) == SAID for found in marks_in(folder))
    assert marks_in(folder / "missing") == []
