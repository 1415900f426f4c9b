"""Loaders, protocols and headline figures on the research data. Skipped without STAR_REID_DATA."""

import functools
import http.server
import json
import os
import pickle
import shutil
import threading
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.io import loadmat
from scipy.spatial.distance import cdist

import star_reid as sr
from star_reid.evidence.stage_checks import mask_iou, real_cycles
from star_reid.kernels.compiling import one_thread


@pytest.mark.parametrize(
    ("name", "model", "least"),
    [
        ("ward", sr.STAR(masks="given"), 0.88),
        ("ward", sr.STAR(masks="predicted"), 0.88),
        ("viper", sr.TAPR(n_segments=1), 0.385),
        ("3dpes", sr.CDPM(), 0.46),
        ("3dpes", sr.Fusion(), 0.689),
        ("viper", sr.Fusion(), 0.50),
        ("ilids-vid-stills", sr.Fusion(), 0.31),
        ("ward", sr.Fusion(masks="predicted"), 0.97),
    ],
    ids=str,
)
def test_rank_1(research, name, model, least):
    with one_thread():  # BLAS's threads would wait for each other while the other worker has a core
        assert sr.benchmark(model, sr.load_dataset(name, research)).rank(1) >= least


@pytest.mark.parametrize(("name", "least"), [("ward", 0.80), ("3dpes", 0.70)])
def test_masks(research, name, least):
    assert mask_iou(sr.load_dataset(name, research)) >= least


def test_a_city_block_matcher_scores_as_it_does_by_hand(research):
    class CityBlock(sr.steps.Matcher):
        def distances(self, queries, gallery):
            return cdist(queries, gallery, "cityblock")

    viper = sr.load_dataset("viper", research)
    data = replace(viper, tracklets=[t for t in viper if t.person in {t.person for t in viper[:200]}])
    model, [split] = sr.TAPR(n_segments=1, matcher=CityBlock(), size=viper.size), data.splits(0)
    distances = cdist(
        *(model.describe(data.pick(side)) for side in (split.queries, split.gallery)), "cityblock"
    )
    assert np.array_equal(
        sr.benchmark(model, data, trials=1).cmc, sr.evaluate(distances, range(100), range(100)).cmc
    )


def test_a_few_people_in_a_second_camera_cost_nothing(research):
    data = sr.load_dataset("viper", research)
    model, [split] = sr.TAPR(n_segments=1, size=data.size), data.splits(0)

    def rank_1(at_the_gate):
        train = [
            sr.Tracklet(t.frames, t.person, "gate" if i < at_the_gate else "door")
            for i, t in enumerate(data.pick(split.train))
        ]
        return sr.benchmark(model.fit(train), data, trials=1, fit=False).rank(1)

    with pytest.warns(UserWarning, match="in only one camera"):
        assert min(rank_1(1), rank_1(30), rank_1(160)) >= rank_1(0) - 0.02


def test_reranking_enters_each_tracklet_once(research):
    model, data = sr.TAPR(n_segments=1, selector="all"), list(sr.load_dataset("ward", research))
    assert sr.benchmark(model, data, rerank=True).map == pytest.approx(0.882, abs=0.003)


@pytest.mark.parametrize("model", [sr.CDPM(), sr.STAR(n_segments=1, selector="all", matcher="svm")], ids=str)
def test_a_copy_comes_first(research, model):
    data = sr.load_dataset("ward", research)
    train, test = data[:105], data[105:]
    assert np.mean(model.fit(train).distances(test, test).argmin(1) == np.arange(105)) >= 0.95


@pytest.mark.parametrize("name", ["ward", "ilids-vid-stills", "viper", "3dpes", "ipr"])
def test_data_sets_pickle_and_outlive_the_directory(research, name, monkeypatch, tmp_path):
    monkeypatch.chdir(research)
    data = sr.load_dataset(name, ".")
    expected = data.splits(1), data[0].fingerprint()
    monkeypatch.chdir(tmp_path)
    again = pickle.loads(pickle.dumps(data))
    assert (again.splits(1), again[0].fingerprint()) == expected


def test_cycles(research):
    right = real_cycles(sr.load_dataset("ilids-vid", research), research / "ilids_leg_crossings.json")
    gait, _, literal, blind = right.sum(0)
    assert len(right) == 10 and gait >= 9 and literal == 0 and blind == 5


def test_ward_from_any_height(research):
    for root in (research, research / "ward", research / "ward" / "WARD"):
        data = sr.load_dataset("ward", root)
        assert (len(data), sum(map(len, data)), len(data[5].masks)) == (210, 4786, len(data[5]))


def test_partial_ilids_loads_but_has_no_protocol(research):
    data = sr.load_dataset("ilids-vid", research)
    if len(data) == 600:
        pytest.skip("this copy of iLIDS-VID is complete")
    with pytest.raises(ValueError, match=r"needs all 300 people.*missing"):
        sr.benchmark(sr.STAR(), data)


def test_3dpes(research):
    data = sr.load_dataset("3dpes", research)
    assert (len(data), len({t.person for t in data})) == (1011, 192)
    assert [
        t.masks.sum() for t in data if "118_348_FRAME_150" in t.name or "118_344_FRAME_33_" in t.name
    ] == [3735, 5581]


def test_tud_campus(research):
    folder = research / "mot" / "TUD-Campus"
    tracks = sr.read_tracks(folder / "img1", folder / "gt" / "gt.txt")
    assert sum(map(len, tracks)) == len((folder / "gt" / "gt.txt").read_text().split())
    assert len({t.person for t in tracks}) == 8 and {t.fps for t in tracks} == {25}
    assert tracks[0].frames[0].shape == (229, 121, 3)


def test_mars_index(research, tmp_path):
    info = shutil.copytree(
        research / "mars" / "info", tmp_path / "mars" / "info", copy_function=shutil.copyfile
    )
    for half in ("train", "test"):
        rows = loadmat(info / f"tracks_{half}_info.mat")[f"track_{half}_info"].tolist()
        names = [
            f"{f'{p:04}' if p >= 0 else '00-1'}C{c}T{t % 10000:04}F{f + 1:03}.jpg"
            for t, (a, b, p, c) in enumerate(rows)
            for f in range(b - a + 1)
        ]
        (info / f"{half}_name.txt").write_text("\r\n".join(names))
    data = pickle.loads(pickle.dumps(sr.load_dataset("mars", tmp_path)))
    [split] = data.splits(0)
    queries, gallery = data.pick(split.queries), data.pick(split.gallery)
    assert (len(data), len(split.train), len(queries), len(gallery)) == (20478, 8298, 1980, 12180 - 870)
    assert sum(t.person == 0 for t in gallery) == 3248 and set(split.queries) <= set(split.gallery)
    labels = [
        [getattr(t, label) for t in side] for label in ("person", "camera") for side in (queries, gallery)
    ]
    perfect = sr.evaluate(np.not_equal.outer(*labels[:2]), *labels, ap=data.ap)
    assert (perfect.map, perfect.unmatched) == (1, 0)
    (tmp_path / "mars" / "bbox_test" / f"{queries[0].person:04}").mkdir(parents=True)
    for path in queries[0].source:
        Image.new("RGB", (128, 256)).save(path)
    assert queries[0].frames.shape == (len(queries[0]), 256, 128, 3)


def test_prid_splits(research, tmp_path, write_frames):
    splits = json.loads(
        shutil.copy(
            research / "prid2011" / "splits_prid2011.json", tmp_path / "splits_prid2011.json"
        ).read_text()
    )
    for person in range(1, 204):
        for camera in "ab":
            write_frames(
                tmp_path / f"prid_2011/multi_shot/cam_{camera}/person_{person:04}",
                np.zeros((1, 8, 4, 3), np.uint8),
            )
    data = pickle.loads(pickle.dumps(sr.load_dataset("prid2011", tmp_path)))
    assert len(data) == 2 * 178
    for trial in range(10):
        [split] = data.splits(trial)
        assert [(f"person_{t.person:04}", t.camera) for t in data.pick(split.queries)] == [
            (name, 1) for name in sorted(splits[trial]["test"])
        ]
        assert len(split.train) == 2 * 89


def test_download_from_loopback(research, tmp_path, cache, monkeypatch, capsys):
    with zipfile.ZipFile(tmp_path / "whole.zip", "w") as archive:
        for path in (research / "ward").rglob("*.*"):
            archive.write(path, f"CVPR2012-8f89/toolbox/Datasets/{path.relative_to(research / 'ward')}")
    os.truncate(shutil.copy(tmp_path / "whole.zip", tmp_path / "cut.zip"), 10**7)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in ("cut.zip", "missing.zip"):
            monkeypatch.setenv("STAR_REID_WARD_URL", f"http://127.0.0.1:{server.server_port}/{name}")
            with pytest.raises(OSError, match="could not download"):
                sr.load_dataset("ward")
            assert not list(cache.rglob("*.png"))
        monkeypatch.setenv("STAR_REID_WARD_URL", f"http://127.0.0.1:{server.server_port}/whole.zip")
        assert len(sr.load_dataset("ward")) == 210 and "Martinel" in capsys.readouterr().err
        server.shutdown()
    assert len(sr.load_dataset("ward")) == 210  # from the cache: the server is gone
