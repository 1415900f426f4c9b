"""Identical descriptors get identical distances, wherever they stand and on any number of threads."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

import star_reid as sr
from star_reid.evaluation import benchmarks
from star_reid.pipeline import batch
from star_reid.search import shelves

DATA = sr.load_dataset("walkers", n_people=10, n_frames=1)
COPY_OF = np.random.default_rng(0).permutation(np.arange(37) % 3)
COPIES = [
    sr.Tracklet(DATA[2 * i].frames, masks=DATA[2 * i].masks, name=str(n)) for n, i in enumerate(COPY_OF)
]
FIRST = np.unique(COPY_OF, return_index=True)[1][COPY_OF]
MODELS = [
    sr.STAR(n_segments=1),
    sr.TAPR(n_segments=1, matcher="euclidean"),
    sr.TAPR(n_segments=1, matcher="svm"),
    sr.TAPR(n_segments=1, matcher=PCA(7, svd_solver="full")),
    sr.CDPM(),
    sr.Fusion(),
    sr.ready(),
]


@pytest.fixture(scope="module", params=MODELS, ids=repr)
def model(request):
    return clone(request.param).set_params(cache=False).fit(DATA)


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_copies_tie_in_a_model_and_in_a_gallery(model, threads, monkeypatch):
    monkeypatch.setattr(shelves, "BLOCK_BYTES", 1)  # so that the copies lie in different blocks
    with threadpool_limits(threads):
        gallery = sr.Gallery(model).add(COPIES[:20]).add(COPIES[20:])
        for table in (model.distances(COPIES, COPIES), gallery.distances(COPIES)):
            assert np.array_equal(table, table[FIRST][:, FIRST]) and len(np.unique(table[0])) == 3
        assert gallery.search(DATA[1:2], top=len(COPIES)).distance.nunique() == 3


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("in_memory", [3000, 0], ids=["small set", "large set"])
def test_copies_tie_in_a_benchmark(threads, in_memory, monkeypatch):
    monkeypatch.setattr(benchmarks, "IN_MEMORY", in_memory)
    monkeypatch.setattr(batch, "IN_MEMORY", 100_000)
    data, rng = sr.load_dataset("walkers", n_people=74, n_frames=1), np.random.default_rng(0)
    copy_of = rng.integers(0, 20, len(data))
    features = rng.normal(size=(20, 1500))[copy_of]
    [split] = data.splits(0)
    with threadpool_limits(threads):
        table = benchmarks.Experiment(sr.XQDA(), data, 1, features=features).search(split).distances
    rows, columns = (
        np.unique(copy_of[side], return_index=True, return_inverse=True)
        for side in (split.queries, split.gallery)
    )
    assert np.array_equal(table, table[rows[1][rows[2]]][:, columns[1][columns[2]]])
