"""The paths that only large sets take give the answers of the plain ones, in bounded memory."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

import star_reid as sr
from star_reid import steps
from star_reid.data.datasets import Dataset, Fixed, Split
from star_reid.evaluation import benchmarks
from star_reid.kernels import sparse_reranking
from star_reid.matching import xqda_large
from star_reid.matching.base import Matcher
from star_reid.matching.ensemble import Ensemble, Part
from star_reid.matching.reranking import rerank_plain, rerank_rows
from star_reid.pipeline import batch
from star_reid.pipeline import cache as caching

DATA = sr.load_dataset("walkers", n_people=12, n_frames=1)
MODEL = sr.TAPR(n_segments=1, masks="given")


def crowd(count, width, n_people=20, seed=0):
    """Descriptors that vary in every direction, their people and their cameras."""
    rng, people = np.random.default_rng(seed), np.arange(count) % n_people
    X = rng.normal(size=(n_people, width))[people] + rng.normal(size=(count, width))
    return np.float32(0.2 * X / np.arange(1, width + 1) ** 0.8), people, rng.integers(3, size=count)


def peak_bytes(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def reduce_early(monkeypatch):
    """Call it, and from then on sets of over 100 by 100 are reduced to 80 directions."""

    def start():
        for name, value in dict(EXACT=100, WIDTH=80).items():
            monkeypatch.setattr(xqda_large, name, value)

    return start


@pytest.fixture
def all_sets_are_large(monkeypatch):
    def start():
        monkeypatch.setattr(benchmarks, "IN_MEMORY", 0)
        monkeypatch.setattr(batch, "IN_MEMORY", 400_000)
        monkeypatch.setattr(sparse_reranking, "_BLOCK", 40)

    return start


@pytest.fixture
def cache_despite_spies(monkeypatch):
    monkeypatch.setattr("star_reid.pipeline.batch.code_is_as_hashed", lambda: True)


def halves():
    return Ensemble({str(i): Part(np.arange(i, 400, 2), 1, sr.XQDA()) for i in (0, 1)})


@pytest.mark.parametrize("new", [sr.XQDA, halves])
@pytest.mark.parametrize("n_people", [20, 150])
def test_a_reduced_fit_is_near_the_exact_one_and_repeats(new, n_people, reduce_early, monkeypatch):
    training, unseen = crowd(600, 400, n_people), crowd(40, 400, seed=1)[0]
    exact = new().fit(*training).distances(unseen, unseen)
    reduce_early()
    reduced = new().fit(*training).distances(unseen, unseen)
    assert 1e-4 < (reduced - exact).std() / exact.std() < (0.1 if n_people == 20 else 0.25)
    monkeypatch.setattr(xqda_large, "IN_MEMORY", 0)
    assert np.allclose(new().fit(*training).distances(unseen, unseen), reduced, atol=1e-5)


@pytest.mark.parametrize("odd", ["same", "rank 3", "one loud column", "far from 0"])
def test_reducing_loses_nothing_of_degenerate_descriptors(odd, reduce_early):
    X, people, cameras = crowd(300, 40)
    X = {
        "same": np.ones((300, 40)),
        "rank 3": X[:, np.arange(40) % 3],
        "one loud column": X * np.r_[1000, np.ones(39)],
        "far from 0": X + np.float64(1e6),
    }[odd]
    X = np.tile(X, 5)
    exact = sr.XQDA().fit(X, people, cameras).distances(X[:20], X)
    reduce_early()
    reduced = sr.XQDA().fit(X, people, cameras).distances(X[:20], X)
    assert np.abs(reduced - exact).max() <= 0.01 * exact.mean()


def test_a_large_part_is_never_copied_and_is_checked(reduce_early, monkeypatch):
    reduce_early()
    monkeypatch.setattr(xqda_large, "IN_MEMORY", 0)
    monkeypatch.setattr("star_reid.matching.ensemble._SAMPLE", 300)
    X, *labels = crowd(10_000, 1500)
    part = Part(np.arange(1500), 1, sr.XQDA())
    assert peak_bytes(lambda: part.fit(X, *labels)) < X.nbytes / 2
    X[77, 3] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        part.fit(X, *labels)


def test_a_reduced_model_is_saved_like_any_other(tmp_path, monkeypatch):
    monkeypatch.setattr(xqda_large, "EXACT", 10)
    monkeypatch.setattr(xqda_large, "WIDTH", 10)
    model = sr.STAR(n_segments=1).fit(DATA)
    model.save(tmp_path / "model")
    assert np.array_equal(
        sr.load_model(tmp_path / "model").distances(DATA, DATA), model.distances(DATA, DATA)
    )


@pytest.mark.parametrize("spare", [1, 5])
@pytest.mark.parametrize(("k1", "k2"), [(1, 1), (6, 2), (20, 6), (3, 90)])
def test_reranking_in_blocks_is_the_plain_one_even_with_ties(k1, k2, spare, monkeypatch):
    monkeypatch.setattr(sparse_reranking, "_BLOCK", 1000)
    monkeypatch.setattr(sparse_reranking, "SPARE", spare)
    rng = np.random.default_rng(0)
    points = rng.integers(5, size=(150, 3))
    table = cdist(points, points) - rng.integers(2, size=150)  # not symmetric, as with the hub correction
    queries, gallery = np.arange(30), np.arange(20, 150)
    fast = rerank_rows(table.__getitem__, 150, queries, gallery, k1, k2)
    assert np.allclose(fast, rerank_plain(table, queries, gallery, k1, k2), atol=1e-5)


def test_a_benchmark_with_reranking_holds_no_square_table(monkeypatch):
    monkeypatch.setattr(sparse_reranking, "_BLOCK", 2**16)
    X, people, cameras = crowd(4000, 8, 100)
    pixel = np.zeros((1, 1, 1, 3), np.uint8)
    split = Split(list(range(1000)), list(range(1000, 1050)), list(range(1050, 4000)))
    tracklets = [sr.Tracklet(pixel, int(person), int(camera)) for person, camera in zip(people, cameras)]
    data = Dataset("points", tracklets, Fixed(split), trials=1)
    assert peak_bytes(lambda: sr.benchmark(sr.XQDA(), data, features=X, rerank=True)) < 3000**2 * 4 / 2


class Manhattan(Matcher):
    def distances(self, queries, gallery):
        return cdist(queries, gallery, "cityblock")


@pytest.mark.parametrize("rerank", [False, True])
@pytest.mark.parametrize(
    "matcher", ["xqda", "euclidean", "bands", PCA(4, svd_solver="full"), Manhattan()], ids=str
)
def test_large_sets_give_the_same_distances(matcher, rerank, all_sets_are_large):
    model = sr.Pipeline("lomo", matcher=steps.ByBand() if matcher == "bands" else matcher, masks="given")

    def distances():
        return benchmarks.Experiment(model, DATA, rerank=rerank).search(DATA.splits(0)[0]).distances

    usual = distances()
    all_sets_are_large()
    assert np.allclose(distances(), usual, rtol=1e-4, atol=1e-4)


def test_a_large_set_without_a_cache_is_described_once(all_sets_are_large):
    calls = []

    def colours(frames, masks):
        calls.append(1)
        return frames[:, ::16, ::16].reshape(len(frames), -1) / 255

    model = sr.Pipeline(colours, masks="given")
    usual = sr.benchmark(model, DATA, trials=4)
    calls.clear()
    all_sets_are_large()
    assert np.array_equal(sr.benchmark(model, DATA, trials=4).cmc, usual.cmc) and len(calls) == len(DATA)


def test_a_run_over_the_cap_redoes_only_the_excess(all_sets_are_large, cache_despite_spies, monkeypatch):
    all_sets_are_large()
    sr.benchmark(MODEL, DATA, trials=1)
    size = sum(stat.st_size for stat in caching.entries().values())
    monkeypatch.setenv("STAR_REID_CACHE_GB", f"{0.85 * size / 1e9:.9f}")
    caching.trim(caching.size_cap())
    kept, written, put = len(caching.entries()), [], caching.Store.put
    monkeypatch.setattr(caching.Store, "put", lambda *arguments: written.append(put(*arguments)))
    sr.benchmark(MODEL, DATA, trials=2)
    assert 0 < len(written) == len(DATA) - kept
    assert sum(stat.st_size for stat in caching.entries().values()) <= 0.85 * size


def test_the_cache_is_listed_only_when_it_may_be_full(cache, cache_despite_spies, monkeypatch):
    MODEL.describe(DATA[:2])
    listings, entries = [], caching.entries
    monkeypatch.setattr(caching, "entries", lambda: listings.append(1) or entries())
    MODEL.describe(DATA[:4])
    assert len(entries()) == 4 and not listings
    (cache / "jobs" / f"{'0' * 32}.keys").write_text("")  # as a killed job leaves it
    MODEL.describe(DATA[:1])
    assert len(listings) == 1
