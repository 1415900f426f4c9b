"""Models and galleries of every format give the distances that they gave when they were written. Never regenerate them."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import star_reid as sr

STILL = Path(__file__).parent / "models-v1"
WALKING = STILL / "walking"
FORMAT_2 = Path(__file__).parent / "models-v2"  # with the probes of WALKING
FORMAT_3 = Path(__file__).parent / "models-v3"  # the same
GALLERIES = Path(__file__).parent / "galleries-v1"  # of generated walkers, whose videos are not kept
# As a share of the range of the distances. Another processor may round a few pixels into other bins.
TOLERANCE = 0.002


def colours(frames, masks):
    """The `custom` descriptor that fusion-custom.model was fitted with."""
    sums = (frames * masks[..., None]).reshape(len(frames), 8, -1, 3).sum(2)
    return (sums / (masks.reshape(len(frames), 8, -1, 1).sum(2) + 1)).reshape(len(frames), -1)


def middle(tracklet):
    return len(tracklet) // 4, len(tracklet) // 2


def median(counts):
    return np.median(counts, axis=0)


class Weighted:
    def fit(self, X, y):
        self.scale = X.std(0) + 1

    def transform(self, X):
        return X / self.scale


OWN = {
    "fusion-custom": dict(custom=colours),
    "pipeline-own": dict(descriptors=colours, selector=middle, pooling=median, matcher=Weighted()),
}


def error(model_file, probes_in, distances_in=None):
    """How far the model's distances between the probes are from the recorded ones."""
    with np.load(probes_in / "expected.npz") as stored:
        probes = [sr.Tracklet(f, masks=m, fps=25) for f, m in zip(stored["frames"], stored["masks"])]
    with np.load((distances_in or probes_in) / "expected.npz") as stored:
        expected = stored[model_file.stem]
    distances = sr.load_model(model_file, **OWN.get(model_file.stem, {})).distances(probes, probes)
    return np.abs(distances - expected).max() / np.ptp(expected)


@pytest.mark.parametrize("name", ["star", "star-svm", "tapr", "cdpm", "fusion"])
def test_models_of_two_frames(name):
    assert error(STILL / f"{name}.model", STILL) < 0.05


@pytest.mark.parametrize("path", sorted(WALKING.glob("*.model")), ids=lambda path: path.stem)
def test_models_of_walking_tracklets(path):
    assert error(path, WALKING) < TOLERANCE


@pytest.mark.parametrize("path", sorted(FORMAT_2.glob("*.model")), ids=lambda path: path.stem)
def test_models_of_format_2(path):
    assert error(path, WALKING, FORMAT_2) < TOLERANCE


@pytest.mark.parametrize("name", ["ready", "fusion-few-labels", "cdpm"])
def test_models_of_format_3(name):
    assert error(FORMAT_3 / f"{name}.model", WALKING, FORMAT_3) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("star-gait-xqda", dict(overlap=0.5)),
        ("star-gait-euclidean", dict(overlap=0.5)),
        ("star-gait-euclidean", dict(selector="all")),
        ("star-paper-svm", dict(selector="gait")),
        ("tapr-gait-euclidean", dict(pooling="max")),
        ("cdpm-poly-sdalf", dict(split="fixed")),
        ("cdpm-rbf-pure", dict(threshold=2)),
        ("fusion-four-bands", dict(max_frames=5)),
        ("fusion-custom", dict(mirror=True)),
    ],
    ids=str,
)
def test_a_change_to_a_stage_would_be_noticed(name, change, tmp_path):
    with np.load(WALKING / f"{name}.model") as stored:
        arrays = dict(stored)
    header = json.loads(arrays.pop("header").item())
    header["params"] |= change
    with (tmp_path / f"{name}.model").open("wb") as file:
        np.savez(file, header=json.dumps(header), **arrays)
    assert error(tmp_path / f"{name}.model", WALKING) > 5 * TOLERANCE


def visitor():
    [tracklet] = sr.read_entries(GALLERIES / "visitor.png")
    tracklet.name = "visitor"
    return tracklet


@pytest.mark.parametrize("folder", [GALLERIES, "converted"])
@pytest.mark.parametrize("name", ["ready", "cdpm"])  # one keeps points, and the other whole descriptors
def test_galleries_of_format_1(name, folder, tmp_path):
    if folder == "converted":
        folder = shutil.copytree(GALLERIES, tmp_path / folder)
        sr.load_gallery(folder / f"{name}.gallery").save(folder / f"{name}.gallery")
        assert (folder / f"{name}.gallery").read_bytes().startswith(b"SQLite format 3")
    gallery = sr.load_gallery(folder / f"{name}.gallery")
    found = pd.read_csv(io.StringIO(gallery.search([visitor(), gallery[0]], top=3).to_csv(index=False)))
    expected = pd.read_csv(GALLERIES / f"{name}.csv")
    allowed = 5 * TOLERANCE * np.ptp(expected.distance)  # the visitor's mask is predicted too
    np.testing.assert_allclose(found.pop("distance"), expected.pop("distance"), atol=allowed)
    unnamed = expected.camera == "yard"  # format 1 showed these tracks' ids as people
    assert found.track[unnamed].tolist() == expected.person[unnamed].astype(int).tolist()
    expected["person"] = expected.person.mask(unnamed)
    pd.testing.assert_frame_equal(found[expected.columns], expected, check_dtype=False)


def test_a_gallery_of_format_1_opens_whole_and_grows(tmp_path):
    gallery = sr.load_gallery(GALLERIES / "ready.gallery", sr.load_model(FORMAT_3 / "ready.model"))
    assert [entry.camera for entry in gallery] == ["door"] * 4 + ["yard"] * 4 + [3] * 4
    assert [entry.identified for entry in gallery[4:]] == [False] * 4 + [True] * 4
    assert all(entry.portrait.shape == (128, 64, 3) and entry.portrait.std() > 10 for entry in gallery)
    for track in gallery[:8]:
        assert track.boxes.shape == (len(track.frame_numbers), 4)
        np.testing.assert_allclose(track.times, (track.frame_numbers - 1) / track.fps, atol=1e-3)

    gallery.add(visitor()).save(tmp_path / "grown.gallery")
    grown = sr.load_gallery(tmp_path / "grown.gallery")
    assert grown.search(grown[-1], top=1).person.tolist() == ["Zoë"]


def test_a_gallery_of_format_2_opens_whole_and_keeps_its_word(tmp_path):
    """It was made in another folder. Track 2 of its video is named, track 3 is removed, and so is one picture."""
    site = shutil.copytree(GALLERIES.with_name("galleries-v2"), tmp_path / "site")
    gallery = sr.load_gallery(site / "site.gallery", sr.load_model(FORMAT_3 / "ready.model"))
    found = gallery.search([visitor(), gallery[0]]).assign(
        video=lambda t: t.video.str.removeprefix(str(site))
    )
    found = pd.read_csv(io.StringIO(found.drop(columns="gallery").to_csv(index=False)))
    expected = pd.read_csv(site / "site.csv")
    allowed = 5 * TOLERANCE * np.ptp(expected.distance)
    np.testing.assert_allclose(found.pop("distance"), expected.pop("distance"), atol=allowed)
    pd.testing.assert_frame_equal(found, expected)

    before = [(entry.key, entry.person, entry.camera, entry.start) for entry in gallery]
    assert all(len(entry.tracklet()) for entry in gallery)
    with pytest.warns(UserWarning, match="2 of the tracklets were left out"):
        gallery.add(sr.read_tracks(site / "door.mp4", site / "door.csv") + sr.read_entries(site / "crops"))
    gallery.save(site / "site.gallery")
    assert [(e.key, e.person, e.camera, e.start) for e in sr.load_gallery(site / "site.gallery")] == before
