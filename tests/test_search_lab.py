"""The search lab and the page of a search, without a browser: marks, exports, and footage that does not stay put."""

import json
import os
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import star_reid as sr
from star_reid.cli import main
from star_reid.data.files import video_frames
from star_reid.data.scenes import scene
from star_reid.explore import search_lab
from star_reid.explore.review import search_pages
from star_reid.explore.review.search_pages import gallery_page
from star_reid.search.entries import entry_of
from star_reid.search.gallery import Matches

CROWD = list(sr.load_dataset("walkers", n_people=6, n_frames=2))


@pytest.fixture(scope="module")
def model():
    return sr.Fusion(descriptors=["lomo"], masks="none", max_frames=2, cache=False).fit(CROWD)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("scene") / "street.mp4"
    return path, scene(path, people=3, fps=2)


@pytest.fixture
def street(recorded, tmp_path):
    """The tracks of a video that the test may move or change."""
    return sr.read_tracks(shutil.copy(recorded[0], tmp_path), recorded[1])


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mark(lab, query, match, right=True):
    [rank] = [m.rank for m in lab.ask(query).matches if m.entry.key == match.fingerprint()]
    lab.mark(rank, right)


def names(lab):
    return [sorted(entry.name for entry in person) for person in lab.people]


def test_train_reads_an_export_of_tracks_files_and_arrays(model, street, write_frames, tmp_path):
    [stored] = sr.read_entries(write_frames(tmp_path / "frames", CROWD[2].frames), stills=False)
    in_memory = [sr.Tracklet(t.frames, masks=t.masks) for t in CROWD[3:5]]
    sr.Gallery(model).add([*street, stored]).save("some.gallery")
    lab = search_lab(sr.load_gallery("some.gallery"), in_memory)
    mark(lab, in_memory[0], street[0])
    mark(lab, street[0], stored)
    mark(lab, in_memory[1], street[1])
    mark(lab, in_memory[1], street[2], False)

    data = sr.load_dataset("folder", lab.export())
    person_of = {np.concatenate(t.frames, axis=None).tobytes(): t.person for t in data}
    originals = [in_memory[0], street[0], stored, in_memory[1], street[1]]
    assert [person_of[np.concatenate(t.frames, axis=None).tobytes()] for t in originals] == [
        *["person 1"] * 3,
        *["person 2"] * 2,
    ]
    assert len(data) == 5 and in_memory[0].person is None and not street[0].identified
    done = CliRunner().invoke(main, "train folder confirmed.csv --out own.model --set max_frames=1")
    assert done.exit_code == 0 and "5 tracklets of 2 people" in done.output, done.output


def test_the_timeline_and_the_slider_choose_the_frame(model, street):
    lab = search_lab(sr.Gallery(model).add(street))
    last = len(list(video_frames(street[0].footage)))
    lab.views["timelines"].content._handle_custom_msg(["seek", str(street[0].footage), 1, 0.5], [])
    assert (
        f'alt="street.mp4, frame {last}"' in lab.views["frame"].html and lab.viewer.slider.value == last - 1
    )
    lab.viewer.slider.value = 4
    assert 'alt="street.mp4, frame 5"' in lab.views["frame"].html and not lab.error


def test_marks_stay_with_their_entries(model):
    gallery = sr.Gallery(model).add(CROWD[:6])
    lab = search_lab(gallery)
    mark(lab, gallery[4], CROWD[5])
    gallery.remove([0, 1]).add(CROWD[6:8])
    wanted = [sorted(t.name for t in CROWD[4:6])]
    assert names(lab) == wanted and len(lab.refresh().matches) == 5
    assert names(search_lab(sr.Gallery(model).add(CROWD[::-1]))) == wanted

    gallery.remove(CROWD[4])
    assert names(lab.refresh()) == [] and "1 on tracklets that are not here" in lab.views["status"].html
    gallery.add(CROWD[4])
    assert names(lab) == wanted
    gallery.remove(list(gallery))
    assert "nothing to search for" in lab.refresh().views["cards"].html


def test_a_mark_that_left_the_top_can_still_be_taken_back(model):
    gallery = sr.Gallery(model).add(CROWD)
    search_lab(gallery).mark(9, False)
    cards = search_lab(gallery, top=2).views["cards"].html
    assert cards.count('class="sr-card ') == 4 and cards.count('aria-pressed="true"') == 1


def test_a_query_is_not_its_own_match(model):
    twins = [sr.Tracklet(CROWD[0].frames, name=name) for name in ("one", "other")]
    lab = search_lab(sr.Gallery(model).add([*CROWD[1:4], *twins]), twins[0], top=3)
    assert sorted(match.entry.name for match in lab.matches) == sorted(t.name for t in CROWD[1:4])


def test_a_contradiction_is_shown_and_stops_the_export(model, tmp_path):
    lab = search_lab(sr.Gallery(model).add(CROWD[:4]))
    for a, b, right in [(0, 1, True), (1, 2, True), (0, 2, False)]:
        mark(lab, CROWD[a], CROWD[b], right)
    [chain] = lab.contradictions
    assert chain[1] == CROWD[1].name and "Contradiction" in lab.views["status"].html
    with pytest.raises(ValueError, match="two people"):
        lab.export()
    assert [path.name for path in tmp_path.iterdir()] == ["search-marks.json"]
    mark(lab, CROWD[2], CROWD[1], None)
    with pytest.warns(UserWarning, match="at least two people"):
        assert len(sr.load_dataset("folder", lab.export())) == 2


def test_nothing_of_the_users_is_overwritten(model, tmp_path):
    gallery = sr.Gallery(model).add(CROWD[:4])
    theirs = {
        "confirmed.csv": b"mine",
        "notes.json": b"[1]",
        "cut.json": b'{"format": "star_reid marks", "ver',
        "a.png": b"\x89PNG",
    }
    theirs["later.json"] = json.dumps(dict(format="star_reid marks", version=99)).encode()
    for name, content in theirs.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=name):
            search_lab(gallery, marks=name)
    lab = search_lab(gallery)
    mark(lab, CROWD[0], CROWD[1])
    mark(lab, CROWD[2], CROWD[3])
    assert [lab.export().name for _ in range(2)] == ["confirmed-2.csv", "confirmed-3.csv"]
    with pytest.raises(FileExistsError):
        lab.export("confirmed.csv")
    assert all((tmp_path / name).read_bytes() == content for name, content in theirs.items())


def test_a_mark_that_cannot_be_saved_is_not_shown_as_made(model, monkeypatch, tmp_path):
    lab = search_lab(sr.Gallery(model).add(CROWD[:4])).mark(1)
    before = (tmp_path / "search-marks.json").read_bytes()

    def full(_):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        lab.mark(2)
    assert lab.views["cards"].html.count('aria-pressed="true"') == 1
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize("fate", ["moved or deleted", "changed since"])
def test_footage_that_is_gone_or_replaced_leaves_its_portraits(model, street, fate):
    sr.Gallery(model).add(street).save("street.gallery")
    footage = street[0].footage
    street.clear()
    footage.unlink()
    if fate == "changed since":
        scene(footage, people=[7, 8, 9], fps=2)
    gallery = sr.load_gallery("street.gallery")
    page = gallery_page(gallery, gallery[0], gallery.matches(gallery[0]))
    assert page.count(fate) == 3 and page.count("data:image") == 3 and page.count('class="sr-bar') == 3

    lab = search_lab(gallery, CROWD[:2]).mark(1)
    assert fate in lab.views["frame"].html and "<img" not in lab.views["frame"].html
    with pytest.warns(UserWarning) as said:
        data = sr.load_dataset("folder", lab.export())
    assert sorted(map(len, data)) == [1, 2] and "only their portraits" in str(said[0].message)


@pytest.mark.parametrize(("first", "match"), [(0, None), (1, None), (101, "order")])
def test_a_frame_folder_without_a_clock(model, recorded, write_frames, tmp_path, first, match):
    folder = write_frames(tmp_path / "frames", video_frames(recorded[0]), ".bmp")
    for file in list(folder.iterdir()):
        file.rename(folder / f"f{int(file.stem) - 1 + first:04}.bmp")
    tracks = sr.read_tracks(folder, recorded[1], match=match, first_frame=1 if match else None)
    sr.Gallery(model).add(tracks).save("frames.gallery")
    lengths = sorted(map(len, tracks))
    tracks.clear()
    gallery = sr.load_gallery("frames.gallery")
    page = gallery_page(gallery, CROWD[0], gallery.matches(CROWD[0]))
    assert page.count('class="sr-box"') == 3 and "<span>frame 1</span>" in page
    lab = search_lab(gallery, CROWD[:3])
    for q in range(3):
        lab.ask(q).mark(1 + [match.entry for match in lab.matches].index(gallery[q]))
    assert 'class="sr-box shown"' in lab.views["frame"].html
    assert sorted(map(len, sr.load_dataset("folder", lab.export())))[3:] == lengths


def test_users_text_stays_text(model, street):
    markup = '"><script>alert(1)</script>{{ 7 * 7 }}\udce9'
    street[0].person = street[1].name = markup
    gallery, query = sr.Gallery(model).add(street), sr.Tracklet(CROWD[0].frames, name=markup)
    lab = search_lab(gallery, query).mark(1).mark(2).mark(3)
    in_lab = "".join(view.html for view in lab.views.values())
    for html in (gallery_page(gallery, query, gallery.matches(query)), in_lab):
        assert "<script" not in html and "&lt;script&gt;alert(1)&lt;/script&gt;{{ 7 * 7 }}" in html
    assert (in_lab + lab.menu.dropdown.label).encode() and names(search_lab(gallery, query)) == names(lab)


def test_a_page_of_hundreds_of_queries_holds_each_picture_once():
    entries = [entry_of(t) for t in CROWD]
    positions = np.tile(np.arange(10), (300, 1))
    page = gallery_page(entries, entries[-1:] * 300, Matches(positions, positions / 10, positions == 0))
    assert page.count('role="img"') == 3300 and page.count("data:image") == 11
    assert page.count("<b>1 likely</b>") == 300 and len(page) < 3300 * 200


def test_past_the_limit_likely_matches_keep_their_frames(street, monkeypatch):
    monkeypatch.setattr(search_pages, "MOST_FRAMES", 1)
    found = Matches(np.array([[0], [2]]), np.ones((2, 1)), np.array([[False], [True]]))
    first, second = gallery_page([entry_of(t) for t in street], CROWD[:2], found).split("<section>")[1:]
    assert "a page holds 1." in first and 'class="sr-box"' in second


def test_wrong_arguments_say_what_to_pass(model):
    gallery = sr.Gallery(model).add(CROWD[:2])
    for call, said in [
        (lambda: search_lab(CROWD), "sr.Gallery"),
        (lambda: search_lab(gallery, "queries"), "read_entries"),
        (lambda: search_lab(gallery, []), "queries is empty"),
        (lambda: search_lab(gallery, sr.Tracklet(np.zeros((1, 360, 640, 3), np.uint8))), "whole scene"),
        (lambda: search_lab(gallery, marks="no/such/folder.json"), "does not exist"),
        (lambda: search_lab(gallery).mark(2), "rank"),
        (lambda: search_lab(gallery).mark(1, "wrong"), "True, False or None"),
        (lambda: search_lab(gallery).export(), "no match here is marked right"),
    ]:
        with pytest.raises((TypeError, ValueError, OSError), match=said):
            call()
