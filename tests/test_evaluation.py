"""Benchmarks, comparisons and labels, and scikit-learn's manners."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from joblib import Parallel, delayed
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import star_reid as sr
from star_reid import steps
from star_reid.data.datasets import Dataset, across, any_cameras
from star_reid.evaluation.intervals import paired
from star_reid.pipeline.batch import stack

DATA = sr.load_dataset("walkers", n_people=12, n_frames=1)
PEOPLE = [t.person for t in DATA]
MODEL = sr.TAPR(n_segments=1, masks="given")
PIXEL = np.zeros((1, 1, 1, 3), np.uint8)


def test_fit_uses_y():
    unlabelled = [sr.Tracklet(t.frames, None, t.camera, t.masks) for t in DATA]
    expected = MODEL.fit(DATA).distances(DATA, DATA)
    assert np.array_equal(MODEL.fit(unlabelled, pd.Series(PEOPLE)).distances(DATA, DATA), expected)
    assert not np.allclose(MODEL.fit(DATA, np.roll(PEOPLE, 1)).distances(DATA, DATA), expected)
    with pytest.raises(ValueError, match="3 person labels for 24"):
        MODEL.fit(DATA, [1, 2, 3])


@pytest.mark.parametrize("y", [PEOPLE, None], ids=["y", "own labels"])
def test_grid_search_with_groups(y):
    search = GridSearchCV(
        sr.TAPR(n_segments=1), dict(masks=["none", "given"]), cv=GroupKFold(2), error_score="raise"
    )
    search.fit(DATA, y, groups=PEOPLE)
    train, test = (DATA.pick(part) for part in next(GroupKFold(2).split(DATA, groups=PEOPLE)))
    labels = [[t.person for t in test]] * 2 + [[t.camera for t in test]] * 2
    expected = sr.evaluate(MODEL.fit(train).distances(test, test), *labels).rank(1)
    assert search.cv_results_["split0_test_score"][1] == expected


def test_a_describing_step_in_a_scikit_learn_pipeline():
    nearest = make_pipeline(MODEL, KNeighborsClassifier(1)).fit(DATA[::2], PEOPLE[::2])
    expected = steps.Matcher().distances(MODEL.describe(DATA[1::2]), MODEL.describe(DATA[::2])).argmin(1)
    assert list(nearest.predict(DATA[1::2])) == list(expected)
    assert make_pipeline(MODEL, sr.XQDA()).fit(DATA, PEOPLE).transform(DATA[:3]).shape[0] == 3


@pytest.mark.filterwarnings("ignore")
def test_xqda_passes_scikit_learns_checks():
    assert [
        check["check_name"]
        for check in check_estimator(sr.XQDA(), on_fail=None)
        if check["status"] == "failed"
    ] == []


def test_a_mapped_result_goes_to_other_processes():
    X = stack(np.ones((4, 300_000), np.float32), 4, in_memory=0)
    assert isinstance(X, np.memmap)
    assert Parallel(2)(delayed(np.sum)(part) for part in (X, X[1:], X[0])) == [1_200_000, 900_000, 300_000]


def test_data_sets_survive_pickling_and_a_change_of_directory(footage, monkeypatch, tmp_path_factory):
    monkeypatch.chdir(footage)
    (footage / "list.csv").write_text("path,person,camera\np0/cam 1,a,1\np0/cam 2/1.png,a,2\n")
    sets = [
        DATA,
        DATA.validation(),
        sr.load_dataset("folder", "."),
        sr.read_entries("list.csv"),
        sr.read_entries("p0/cam 1/1.png"),
    ]
    before = [[t.fingerprint() for t in each] for each in sets]
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    again = pickle.loads(pickle.dumps(sets))
    assert [[t.fingerprint() for t in each] for each in again] == before and again[0].splits(
        3
    ) == DATA.splits(3)


def test_features_are_checked():
    X = MODEL.describe(DATA)
    assert sr.benchmark(sr.XQDA(), DATA, features=pd.DataFrame(X)).map == sr.benchmark(MODEL, DATA).map
    with pytest.raises(ValueError, match="a row for each of 24"):
        sr.benchmark(sr.XQDA(), DATA, features=X[1:])
    with pytest.raises(TypeError, match="features="):
        sr.benchmark(sr.XQDA(), DATA)
    X[5, 7] = np.nan
    with pytest.raises(ValueError, match="NaN or infinity in row 5"):
        sr.benchmark(steps.Matcher(), DATA, features=X)


def test_a_fitted_model_is_scored_as_it_is_but_not_on_what_it_saw(tmp_path):
    copies = [sr.Tracklet(t.frames, t.person, t.camera, t.masks) for t in DATA.pick(DATA.splits(0)[0].train)]
    MODEL.fit(copies).save(tmp_path / "m")
    model = sr.load_model(tmp_path / "m")
    assert sr.benchmark(model, DATA, trials=1, fit=False).map == sr.benchmark(MODEL, DATA, trials=1).map
    with pytest.raises(ValueError, match="test tracklets of trial 1: pass trials=1"):
        sr.benchmark(model, DATA, fit=False)
    with pytest.raises(ValueError, match="call fit"):
        sr.benchmark(sr.TAPR(), DATA, fit=False)


@pytest.mark.parametrize("missing", [np.nan, float("nan"), np.float32("nan"), pd.NA, pd.NaT, None], ids=repr)
def test_nan_is_a_missing_label(missing):
    with pytest.raises(ValueError, match="person label"):
        sr.evaluate(1 - np.eye(2), [missing, missing], [missing, missing])
    for fit in (lambda y: sr.XQDA().fit(np.eye(24), y), lambda y: sr.CDPM().fit(DATA, y)):
        with pytest.raises(ValueError, match="tracklet 22 has none"):
            fit([*PEOPLE[:22], missing, missing])
    with pytest.raises(ValueError, match="person label"):
        sr.benchmark(MODEL, [*DATA, sr.Tracklet(PIXEL, missing, 1)])
    assert sr.evaluate([[0, 1]], "a", "ab", [missing], [missing, 2]).rank(1) == 1  # an unknown camera


def test_splits_do_not_depend_on_the_hash_seed():
    script = (
        "import numpy as np, star_reid as sr; pixel = np.zeros((1, 1, 3), np.uint8);"
        "print(sr.Dataset('', [sr.Tracklet(pixel, p) for p in ['1', '01', '001', 1, '2', '02'] * 2]).splits(0))"
    )
    assert (
        len(
            {
                subprocess.check_output(
                    [sys.executable, "-c", script], env=os.environ | dict(PYTHONHASHSEED=seed)
                )
                for seed in "123"
            }
        )
        == 1
    )


def test_track_ids_of_two_videos_are_not_people(tmp_path, write_frames):
    boxes = [[1, track, 1 + 64 * track, 1, 64, 128] for track in range(4)]
    scenes = [
        write_frames(tmp_path / f"scene {c}", [np.hstack([t.frames[0] for t in DATA[c:8:2]])]) for c in (0, 1)
    ]
    tracks = [t for scene in scenes for t in sr.read_tracks(scene, np.array(boxes))]
    for refused in (sr.TAPR().fit, sr.TAPR().fit(DATA).score, lambda tracks: sr.benchmark(sr.TAPR(), tracks)):
        with pytest.raises(ValueError, match="people="):
            refused(tracks)
    said = [t for scene in scenes for t in sr.read_tracks(scene, np.array(boxes), people="ids")]
    assert sr.TAPR().fit(said).score(said) == sr.TAPR().fit(tracks, y=[0, 1, 2, 3] * 2).score(said) == 1


def test_fitting_says_when_much_is_left_out():
    with pytest.warns(UserWarning, match="8 of 16 training tracklets are the only one"):
        sr.TAPR().fit([*DATA[:8], *DATA[8::2]])
    with pytest.warns(UserWarning, match="18 of 24 training tracklets are in neither"):
        sr.CDPM(pure=[0, 1], exceptions=[2]).fit(DATA)


def test_compare_and_sweep_give_the_same_intervals():
    models = {masks: sr.TAPR(n_segments=1, masks=masks) for masks in ("none", "given")}
    table = sr.compare({**models, "again": models["none"], "scored": sr.benchmark(MODEL, DATA)}, DATA).table
    columns = ["rank 1", "difference", "low", "high"]
    swept = sr.sweep(MODEL, DATA, dict(masks=["none", "given"])).table
    assert np.array_equal(table[columns][:2], swept[columns])
    assert table.loc["scored"].equals(table.loc["given"]) and not table.loc["again", columns[1:]].any()
    assert table.loc["given", "difference"] == pytest.approx(table["rank 1"].diff()["given"])
    with pytest.raises(ValueError, match="not of the same queries"):
        sr.compare({"all": MODEL, "two": sr.benchmark(MODEL, DATA, trials=2)}, DATA)


@pytest.mark.parametrize(
    ("n_people", "cameras", "protocol", "trials"),
    [(20, 2, across((0, 1)), 10), (100, 2, across((0, 1)), 1), (30, 3, any_cameras, 5)],
)
def test_the_interval_covers_the_truth(n_people, cameras, protocol, trials):
    """Two equally noisy sets of features: the true difference is 0."""
    rng = np.random.default_rng(0)
    data = Dataset("", [sr.Tracklet(PIXEL, p, c) for p in range(n_people) for c in range(cameras)], protocol)
    covered = []
    for _ in range(200):
        who = rng.normal(size=(n_people, 6)).repeat(cameras, 0)
        scores = [
            sr.benchmark(steps.Matcher(), data, trials, features=who + rng.normal(0, 0.6, who.shape))
            for _ in "ab"
        ]
        _, low, high = paired(*scores)
        covered.append(low <= 0 <= high)
    assert 0.90 <= np.mean(covered) <= 0.99
