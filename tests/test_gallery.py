"""A gallery gives its model's distances, keeps up with its files, and survives being saved."""

import json
import os
import shutil
import sqlite3
import sys
import zipfile
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError

import star_reid as sr
from star_reid.data.scenes import scene
from star_reid.search import describing, shelves
from star_reid.search import gallery as galleries
from star_reid.steps import matchers

WALKERS = [
    sr.Tracklet(t.frames, t.person, t.camera, t.masks, name=t.name)
    for t in sr.load_dataset("walkers", n_people=16, n_frames=1)
]
TRAINING, QUERIES, KNOWN = WALKERS[:12], WALKERS[12::2], WALKERS[13::2]


def mean_colours(frames, masks):
    return frames.reshape(len(frames), 8, -1, 3).mean(2).reshape(len(frames), -1) / 255


class CityBlock:
    def fit(self, X, y):
        self.scale_ = X.std(0) + 0.01
        return self

    def distances(self, queries, gallery):
        return cdist(queries / self.scale_, gallery / self.scale_, "cityblock")


class Counting(sr.Pipeline):
    """A class of the user's, which no file can hold."""

    described = []  # noqa: RUF012 (shared with the gallery's copy)

    def describe(self, tracklets):
        self.described.extend(t.name for t in tracklets)
        return super().describe(tracklets)


@pytest.fixture(scope="module")
def model():
    return sr.TAPR(n_segments=1).fit(TRAINING)


@pytest.fixture
def counting():
    model = Counting(mean_colours, masks="none").fit(TRAINING)
    Counting.described.clear()
    return model


@pytest.fixture
def saved(model, tmp_path):
    sr.Gallery(model).add(KNOWN).save(tmp_path / "a.gallery")
    return tmp_path / "a.gallery"


MODELS = {
    "star": lambda: sr.STAR(n_segments=1),
    "euclidean": lambda: sr.TAPR(n_segments=1, matcher="euclidean"),
    "svm": lambda: sr.TAPR(n_segments=1, matcher="svm"),
    "cdpm": sr.CDPM,
    "fusion": lambda: sr.Fusion(["gog"], bands=2),
    "transformer": lambda: sr.Pipeline(mean_colours, matcher=PCA(5)),
    "own distances": lambda: sr.Pipeline(mean_colours, matcher=CityBlock()),
    "ready": None,
}


@pytest.mark.parametrize("name", MODELS)
def test_distances_are_the_models(name, tmp_path):
    model = sr.ready() if name == "ready" else MODELS[name]().fit(TRAINING)
    expected = model.distances(QUERIES, KNOWN)
    gallery = sr.Gallery(model).add(KNOWN[:3]).add(KNOWN[3]).add(KNOWN)
    gallery.save(tmp_path / "g")
    for each in (gallery, sr.load_gallery(tmp_path / "g", model)):
        np.testing.assert_allclose(each.distances(QUERIES), expected, atol=1e-6 * np.abs(expected).max())
        found = each.matches(QUERIES, top=3)
        assert np.array_equal(found.positions, expected.argsort(1, kind="stable")[:, :3])
        np.testing.assert_allclose(found.distances, np.sort(each.distances(QUERIES))[:, :3], rtol=1e-9)
        assert len(each.groups()) == len(KNOWN)


def test_small_blocks_and_batches_change_nothing(model, monkeypatch, tmp_path):
    whole = sr.Gallery(model).add(KNOWN).search(QUERIES)
    monkeypatch.setattr(shelves, "BLOCK_BYTES", 50)
    monkeypatch.setattr(describing, "_BATCH", 3)
    monkeypatch.setattr(galleries, "_CELLS", 25)
    sr.Gallery(model).add(TRAINING[:4] + KNOWN).remove(range(4)).save(tmp_path / "g")
    gallery = sr.load_gallery(tmp_path / "g")
    pieces = gallery.search(QUERIES)
    assert len(gallery.shelf.blocks) == 5 and np.allclose(pieces.pop("distance"), whole.pop("distance"))
    assert pieces.equals(whole)


def test_the_original_model_may_change():
    model = sr.TAPR(n_segments=1).fit(TRAINING)
    gallery = sr.Gallery(model).add(KNOWN)
    before = gallery.distances(QUERIES)
    model.matcher_.fit(model.describe(WALKERS[12:]), [t.person for t in WALKERS[12:]])
    model.set_params(n_segments=2).fit(WALKERS[20:])
    assert np.array_equal(gallery.distances(QUERIES), before)
    gallery.model.set_params(n_segments=3)
    with pytest.raises(ValueError, match="model was changed"):
        gallery.add(QUERIES)
    with pytest.raises(NotFittedError):
        sr.Gallery(sr.Fusion())


def test_empty_and_tiny_galleries(model, tmp_path):
    sr.Gallery(model).add([]).save(tmp_path / "g")
    gallery = sr.load_gallery(tmp_path / "g")
    assert gallery.distances(QUERIES).shape == (10, 0) and len(gallery.groups()) == 0
    assert list(gallery.search(QUERIES)) == list(galleries.COLUMNS) and gallery.search(QUERIES).empty
    assert gallery.add(KNOWN[0]).search(KNOWN[:2]).likely.tolist() == [True, False]
    assert gallery.search(gallery[0]).empty


def test_descriptors_stand_for_tracklets_if_they_are_the_models(model):
    gallery, described = (
        sr.Gallery(model).add(KNOWN, descriptors=model.describe(KNOWN)),
        model.describe(QUERIES),
    )
    assert np.allclose(gallery.distances(described), model.distances(QUERIES, KNOWN))
    for wrong in (described[0], described[:, 1:], np.tile(described, 2), described * np.nan):
        with pytest.raises(ValueError, match=r"model\.describe gives"):
            gallery.search(wrong)


def test_remove(model):
    gallery = sr.Gallery(model).add(KNOWN)
    gallery.remove(-1).remove([gallery[0], KNOWN[1], KNOWN[2].name]).remove(person=KNOWN[3].person)
    gallery.remove(np.arange(5) == 0)
    assert [entry.name for entry in gallery] == [t.name for t in KNOWN[5:9]]
    assert np.allclose(gallery.distances(QUERIES), model.distances(QUERIES, KNOWN[5:9]))
    for missing in (dict(which=[0, KNOWN[0]]), dict(person="nobody"), dict(which=[True]), dict(which=4)):
        with pytest.raises(ValueError):
            gallery.remove(**missing)
    assert len(gallery) == 4


def test_only_what_is_new_is_described(counting, footage, write_frames):
    gallery = sr.Gallery(counting).add(sr.read_entries(footage))
    Counting.described.clear()
    write_frames(footage / "p0/cam 1", [*WALKERS[0].frames] * 3)
    write_frames(footage / "p9/cam 1", WALKERS[9].frames)
    (footage / "p1").rename(footage / "Ann")
    tracklets = sr.read_entries(footage)
    gallery.add(tracklets)
    assert Counting.described == [str(footage / "p0/cam 1"), str(footage / "p9/cam 1/1.png")]
    by_name = {t.name: t for t in tracklets}
    assert sorted(entry.name for entry in gallery) == sorted(by_name) and len(gallery) == 13
    assert np.allclose(
        gallery.distances(QUERIES), counting.distances(QUERIES, [by_name[e.name] for e in gallery])
    )


def test_a_failed_add_changes_nothing(model, footage, monkeypatch):
    monkeypatch.setattr(describing, "_BATCH", 2)
    (footage / "p5/cam 2/2.png").write_text("no picture")
    gallery = sr.Gallery(model).add(KNOWN)
    with pytest.raises(ValueError, match=r"2\.png"):
        gallery.add(sr.read_entries(footage))
    assert gallery.distances(QUERIES).shape == (10, len(gallery)) == (10, 10)


def test_a_scene_is_not_a_crop(model):
    street = sr.Tracklet(np.zeros((576, 768, 3), np.uint8), name="street.png")
    gallery = sr.Gallery(model)
    for call in (gallery.add, gallery.search, gallery.distances):
        with pytest.raises(ValueError, match=r"street.png is 768×576.*find_tracks.*crops=True"):
            call(street)
        call(street, crops=True)


def test_cut_tracks(model, tmp_path):
    video = tmp_path / "door.mp4"
    boxes = scene(video, people=2, seconds=4, fps=4)
    twins = boxes[boxes.id == boxes.id.min()].assign(id=9)
    tracks = sr.read_tracks(video, boxes) + sr.read_tracks(video, twins)
    sr.Gallery(model).add([*tracks, KNOWN[0]]).save(tmp_path / "g")
    gallery = sr.load_gallery(tmp_path / "g")
    found = gallery.search(tracks[1]).set_index("gallery")
    row, middle = found.loc[tracks[1].name], len(tracks[1]) // 2
    assert (row.video, row.frame) == (str(video), tracks[1].frame_numbers[middle])
    assert np.allclose([row.start, row.end], tracks[1].times[[0, -1]], atol=1e-3)
    assert np.allclose(row[["left", "top", "width", "height"]].tolist(), tracks[1].boxes[middle], atol=0.01)
    assert found.video.isna().sum() == 1 and not found.likely[tracks[0].name]
    assert len(set(gallery.groups()[:3])) == 3  # two have the very same pixels, but at one moment
    assert np.array_equal(
        replace(gallery[0], fingerprint="not held").tracklet().frames[0], tracks[0].frames[0]
    )


def test_labels_and_portraits_outlive_the_footage(model, footage, tmp_path):
    labels = [7, "7", None, 2.5, np.int64(3), ("door", 2), "=入口\n"]
    tracklets = sr.read_entries(footage)[: len(labels)]
    for tracklet, label in zip(tracklets, labels):
        tracklet.person = label
    sr.Gallery(model).add(tracklets).save(tmp_path / "g")
    middle = np.array(Image.open(footage / "p0/cam 1/2.png"), int)
    shutil.rmtree(footage)
    gallery = sr.load_gallery(tmp_path / "g")
    assert [entry.person for entry in gallery] == labels and set(gallery.search(QUERIES[0]).person) == set(
        labels
    )
    assert np.abs(gallery[0].portrait - middle).mean() < 8
    with pytest.raises(FileNotFoundError):
        gallery[0].tracklet()


def test_another_model_is_refused(saved, model, tmp_path):
    model.save(tmp_path / "m")
    assert len(sr.load_gallery(saved, sr.load_model(tmp_path / "m", n_jobs=1))) == len(KNOWN)
    others = [sr.TAPR(n_segments=1).fit(WALKERS[2:14]), sr.TAPR(n_segments=2).fit(TRAINING), sr.ready()]
    for other in others:
        with pytest.raises(ValueError, match="made with another model"):
            sr.load_gallery(saved, other)
    with pytest.raises(ValueError, match="is a model, not a gallery"):
        sr.load_gallery(tmp_path / "m")
    with pytest.raises(ValueError, match="is a gallery, not a model"):
        sr.load_model(saved)


def test_a_gallery_of_ready_outlives_the_prior_that_made_it(tmp_path, monkeypatch):
    expected = sr.ready().distances(QUERIES[:2], KNOWN[:4])
    sr.Gallery(sr.ready()).add(KNOWN[:3]).save(tmp_path / "g")
    later = {
        name: np.flip(array) if name.endswith("components_") else array
        for name, array in matchers._arrays().items()
    }
    monkeypatch.setattr(matchers, "_arrays", lambda: later)
    assert not np.allclose(sr.ready().distances(QUERIES[:2], KNOWN[:4]), expected, atol=0.01)

    sr.load_gallery(tmp_path / "g", n_jobs=1).add(KNOWN[3]).save(tmp_path / "g")
    np.testing.assert_allclose(sr.load_gallery(tmp_path / "g").distances(QUERIES[:2]), expected, atol=1e-5)
    with pytest.raises(ValueError, match=r"another model.*leave the model out"):
        sr.load_gallery(tmp_path / "g", sr.ready())


def test_own_code_is_given_again(counting, tmp_path):
    sr.Gallery(sr.Pipeline(mean_colours).fit(TRAINING)).add(KNOWN).save(tmp_path / "g")
    with pytest.raises(ValueError, match=r"load_gallery\(path, descriptors="):
        sr.load_gallery(tmp_path / "g")
    assert len(sr.load_gallery(tmp_path / "g", descriptors=mean_colours)) == len(KNOWN)

    sr.Gallery(counting).add(KNOWN).save(tmp_path / "g")
    assert len(sr.load_gallery(tmp_path / "g", counting)) == len(KNOWN)
    with pytest.raises(ValueError, match=r"load_gallery\(path, model\)"):
        sr.load_gallery(tmp_path / "g")
    with pytest.raises(ValueError, match="made with another model"):
        sr.load_gallery(tmp_path / "g", counting.fit(WALKERS[2:14]))


@pytest.fixture
def old(repo, tmp_path):
    return Path(shutil.copy(repo / "tests/galleries-v1/cdpm.gallery", tmp_path / "a.gallery"))


def rewritten(path, change):
    arrays = dict(np.load(path))
    header = json.loads(arrays["gallery"].tobytes())
    change(header, arrays)
    with path.open("wb") as file:
        np.savez(file, **arrays | dict(gallery=np.frombuffer(json.dumps(header).encode(), np.uint8)))
    return path


@pytest.mark.parametrize(
    "change",
    [
        lambda header, arrays: header.update(format=2),
        lambda header, arrays: header["entries"]["name"].pop(),
        lambda header, arrays: header.update(blocks=0),
        lambda header, arrays: arrays["rows0"].fill(np.nan),
        lambda header, arrays: arrays.update(rows0=arrays["rows0"][:, 1:]),
        lambda header, arrays: arrays.update(portraits=arrays["portraits"][1:]),
        lambda header, arrays: arrays.update(offsets0=np.array([print] * 10)),
        lambda header, arrays: arrays.pop("model/header"),
    ],
)
def test_files_of_format_1_that_make_no_sense(old, change):
    with pytest.raises(ValueError, match=r"a\.gallery.*damaged"):
        sr.load_gallery(rewritten(old, change))


def test_one_changed_byte_of_format_1_is_noticed(old, model):
    whole = old.read_bytes()
    with zipfile.ZipFile(old) as packed:
        ends = [member.header_offset - 1 for member in packed.infolist()[1:]]
    for end in ends:
        old.write_bytes(changed := whole[:end] + bytes([whole[end] ^ 1]) + whole[end + 1 :])
        for use in (sr.load_gallery, sr.Gallery(model).save):
            with pytest.raises(ValueError, match="is damaged"):
                use(old)
        assert old.read_bytes() == changed and list(old.parent.iterdir()) == [old]


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("PRAGMA user_version = 3", "upgrade star_reid"),
        ("DELETE FROM vectors WHERE id = 2", "damaged"),
        ("UPDATE vectors SET vector = substr(vector, 5)", "damaged"),
        ("UPDATE vectors SET vector = 'text'", "damaged"),
        ("UPDATE vectors SET offset = 1e999", "damaged"),
        ("UPDATE tracks SET person = 1", "damaged"),
        ("DELETE FROM people", "damaged"),
        ("DELETE FROM model", "damaged"),
        ("DROP TABLE removals", "damaged"),
        ("CREATE TRIGGER more AFTER INSERT ON tracks BEGIN DELETE FROM removals; END", "damaged"),
    ],
)
def test_files_that_make_no_sense(saved, statement, said):
    with closing(sqlite3.connect(saved, isolation_level=None)) as database:
        database.execute(statement)
    with pytest.raises(ValueError, match=f"a.gallery.*{said}"):
        list(sr.load_gallery(saved))


def test_a_changed_byte_is_noticed_or_changes_nothing(saved, model):
    def contents():
        gallery = sr.load_gallery(saved)
        return [(e.key, e.name, e.person, e.camera, e.jpeg) for e in gallery], gallery.distances(
            described
        ).tolist()

    described, whole = model.describe(QUERIES[:1]), np.frombuffer(saved.read_bytes(), np.uint8)
    expected, rng, noticed = contents(), np.random.default_rng(0), 0
    pages = [start + np.flatnonzero(page) for start, page in zip(count(0, 4096), whole.reshape(-1, 4096))]
    for at in np.concatenate([rng.choice(used, 4) for used in pages if len(used)]):
        changed = whole.copy()
        changed[at] ^= 1 << rng.integers(8)
        saved.write_bytes(changed.tobytes())
        try:
            assert contents() == expected, at
        except ValueError as error:
            assert "a.gallery" in str(error)
            noticed += 1
    assert noticed > len(pages)


def test_saving_destroys_nothing(saved, model, tmp_path):
    gallery, before = sr.load_gallery(saved), saved.read_bytes()
    model.save(tmp_path / "m")
    with pytest.raises(FileExistsError, match="not a star_reid gallery"):
        gallery.save(tmp_path / "m")
    with pytest.raises(FileExistsError, match="not a star_reid model"):
        model.save(saved)
    with pytest.raises(ValueError, match="labels must be text or numbers"):
        gallery.add(sr.Tracklet(QUERIES[0].frames, person=object())).save(saved)
    assert saved.read_bytes() == before and len(list(tmp_path.iterdir())) == 2
    gallery.save(saved)
    assert saved.read_bytes() == before


def test_a_loaded_gallery_needs_its_file_no_more(saved):
    gallery = sr.load_gallery(saved)
    saved.write_bytes(b"")
    assert len(gallery.search(QUERIES[0])) == 10
    gallery.save(saved)
    assert [entry.key for entry in sr.load_gallery(saved)] == [entry.key for entry in gallery]


@pytest.mark.skipif(sys.platform != "linux", reason="needs names that are not UTF-8")
def test_odd_file_names(model, tmp_path, write_frames):
    folder = write_frames(tmp_path / os.fsdecode(b"caf\xe9 100%?#"), KNOWN[0].frames)
    sr.Gallery(model).add(sr.read_entries(folder)).save(folder / "a?b")
    assert len(sr.load_gallery(folder / "a?b")[0].tracklet()) == 1
