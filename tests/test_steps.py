"""A user's step goes wherever ours goes, and its mistakes are named."""

import pickle
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import star_reid as sr
from star_reid import steps
from star_reid.explore import lab
from star_reid.star import pooling

DATA = sr.load_dataset("walkers", n_people=10, n_frames=8)


def middle(tracklet):
    return len(tracklet) // 4, len(tracklet) // 2


def median(counts):
    return np.median(counts, axis=0)


def row_means(frames, masks):
    return (frames * masks[..., None]).mean(2).reshape(len(frames), -1)


def changes(frames, masks):
    """Looks at the frames together, and spoils its input."""
    rows = row_means(frames, masks)
    frames[:] = 0
    return rows - rows[0] / 2


class Weighted:
    """Not a scikit-learn estimator, and its state has no underscore."""

    def __init__(self, power=1):
        self.power = power

    def fit(self, X, y, cameras=None):
        self.scale = (X.std(0) + 0.01) ** self.power

    def distances(self, queries, gallery):
        return cdist(queries / self.scale, gallery / self.scale, "cityblock")


class CityBlock(steps.Matcher):
    def distances(self, queries, gallery):
        return cdist(queries, gallery, "cityblock")


class CityXQDA(sr.XQDA):
    def transform(self, X):
        return super().transform(np.abs(X))


@dataclass(frozen=True)
class Every(steps.Selector):
    stride: int = steps.number(2, 1, 4, whole=True)

    def __call__(self, clip):
        return steps.Selection(np.arange(0, len(clip), self.stride))


def tapr(**own):
    return sr.TAPR(n_segments=2, size=(40, 40), **own)


# For each: the model, what loading needs, and something else that loading must refuse.
OWN = {
    "selector": (tapr(selector=middle), dict(selector=middle), dict(selector=lambda t: (0, 3))),
    "selector step": (tapr(selector=Every(3)), dict(selector=Every(3)), dict(selector=Every(2))),
    "pooling": (
        tapr(selector="all", pooling=median),
        dict(pooling=median),
        dict(pooling=lambda c: c.mean(0)),
    ),
    "descriptor": (
        sr.Fusion(["lomo", row_means], size=(40, 40)),
        dict(descriptors=["lomo", row_means]),
        dict(descriptors=["lomo", changes]),
    ),
    "custom": (sr.Fusion([], changes, max_frames=3), dict(custom=changes), dict(custom=row_means)),
    "matcher": (tapr(matcher=Weighted()), dict(matcher=Weighted()), dict(matcher=CityBlock())),
    "matcher subclass": (tapr(matcher=CityBlock()), dict(matcher=CityBlock()), dict(matcher=steps.Matcher())),
    "XQDA subclass": (tapr(matcher=CityXQDA()), dict(matcher=CityXQDA()), dict(matcher=CityXQDA(0.1))),
    "scikit-learn": (
        sr.Pipeline(
            row_means, matcher=make_pipeline(PCA(4, svd_solver="full"), LinearDiscriminantAnalysis())
        ),
        dict(
            descriptors=row_means,
            matcher=make_pipeline(PCA(4, svd_solver="full"), LinearDiscriminantAnalysis()),
        ),
        dict(descriptors=row_means, matcher=PCA(4)),
    ),
    "finish": (
        sr.Pipeline(
            [steps.Branch("lomo", median, np.sqrt), row_means], matcher=steps.ByBand(2), size=(40, 40)
        ),
        dict(descriptors=[steps.Branch("lomo", median, np.sqrt), row_means]),
        dict(descriptors=[steps.Branch("lomo", median, np.log1p), row_means]),
    ),
}
every_own = pytest.mark.parametrize(("model", "again", "other"), OWN.values(), ids=OWN)


def by_hand(model, trial):
    [split] = DATA.splits(trial)
    queries, gallery = DATA.pick(split.queries), DATA.pick(split.gallery)
    return clone(model).fit(DATA.pick(split.train)).distances(queries, gallery)


@every_own
def test_benchmark_lab_and_copied_line_agree_with_fitting_by_hand(model, again, other):
    scores, bench = sr.benchmark(model, DATA, trials=2), lab(DATA, model, trials=2)
    for trial in range(2):
        expected = sr.evaluate(by_hand(model, trial), range(5), range(5))
        assert np.array_equal(scores.trials[trial].outcomes.ranks, expected.outcomes.ranks)
    assert not bench.error
    for same in (bench.scores, eval(bench.code)):
        assert np.array_equal(same.outcomes.ranks, scores.outcomes.ranks)


@every_own
def test_saving_and_loading(model, again, other, tmp_path):
    fitted = clone(model).fit(DATA[:12])
    fitted.save(tmp_path / "m")
    expected = fitted.distances(DATA[12:], DATA)
    assert np.array_equal(sr.load_model(tmp_path / "m", **again).distances(DATA[12:], DATA), expected)
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).distances(DATA[12:], DATA), expected)
    with pytest.raises(ValueError, match=r"use load_model\(path, \w+=...\)"):
        sr.load_model(tmp_path / "m")
    with pytest.raises(ValueError, match=r"cannot load .*fitted"):
        sr.load_model(tmp_path / "m", **other)
    with pytest.raises(NotFittedError):
        fitted.set_params(**other).distances(DATA, DATA)


def test_a_model_that_would_not_load_again_is_not_saved(tmp_path):
    class Closure:
        def fit(self, X, y):
            self.transform = lambda rows: rows - X.mean(0)

        def transform(self, X):
            return 2 * X

    rng = np.random.default_rng(0)
    for model in (tapr(matcher=Closure()), tapr(pooling=lambda counts: counts[0] * rng.random())):
        with pytest.raises(ValueError, match="would not load again"):
            model.fit(DATA).save(tmp_path / "m")
    assert not any(tmp_path.iterdir())


def test_sweeps_take_functions_and_paths():
    swept = sr.sweep(
        tapr(selector=Every()), DATA, dict(pooling=["avg", median], selector__stride=[1, 4]), trials=2
    )
    assert swept.table["mAP"][3] == sr.benchmark(tapr(selector=Every(4), pooling=median), DATA, trials=2).map
    assert list(swept.figure.data[0].x) == ["avg", "median"]


def test_only_selected_frames_are_described():
    seen = []

    def counting(frames, masks):
        seen.append(len(frames))
        return row_means(frames, masks)

    sr.benchmark(sr.Pipeline(counting, selector=middle), DATA)
    assert seen == [3] * len(DATA)


def faulty(answer):
    def my_step(*inputs):
        return answer(*inputs)

    return my_step


class MyMatcher:
    def __init__(self, answer):
        self.answer = answer

    def fit(self, X, y):
        pass

    def distances(self, queries, gallery):
        return self.answer(cdist(queries, gallery))


@pytest.mark.parametrize(
    "model",
    [
        *(
            tapr(selector=faulty(lambda t, a=a: a))
            for a in [(5, 2), (0, 8), (-1, 3), (0, np.nan), None, 3, (1, 2, 3)]
        ),
        tapr(pooling=faulty(lambda counts: counts)),
        tapr(pooling=faulty(lambda counts: counts[0, :5])),
        tapr(pooling=faulty(lambda counts: counts[0] * np.nan)),
        sr.Fusion([faulty(lambda frames, masks: frames.mean(0))]),
        sr.Fusion([faulty(lambda frames, masks: np.ones((1, 4)))]),
        sr.Fusion([faulty(lambda frames, masks: np.full((len(frames), 2), np.inf))]),
        sr.Fusion([faulty(lambda frames, masks: [[1] * i for i in range(len(frames))])]),
        sr.Pipeline(faulty(lambda frames, masks: np.ones((len(frames), frames[0, 0, 0, 0])))),
        sr.Pipeline(finish=faulty(lambda pooled: pooled * np.nan)),
        tapr(matcher=MyMatcher(lambda distances: distances * np.nan)),
        tapr(matcher=MyMatcher(lambda distances: distances[0])),
    ],
)
def test_a_faulty_step_is_named(model):
    with pytest.raises(ValueError, match=r"my_step|MyMatcher"):
        sr.benchmark(model, DATA, trials=1)


def test_an_error_inside_a_step_says_where():
    with pytest.raises(ZeroDivisionError, match="in the step my_step, on walker 0, camera 1"):
        tapr(selector=faulty(lambda tracklet: 1 / 0)).describe(DATA[:1])


def test_a_subclass_is_honoured_everywhere_and_never_saved_as_ours(tmp_path):
    class TAPR(sr.TAPR):
        def pipeline(self):
            return super().pipeline().set_params(descriptors=steps.Silhouettes(), masks="given")

    sr.TAPR().describe(DATA)  # the cache holds the stock descriptors
    scores = sr.benchmark(TAPR(), DATA)
    assert scores.map == lab(DATA, TAPR()).scores.map != sr.benchmark(sr.TAPR(), DATA).map
    with pytest.raises(ValueError, match="your class TAPR cannot be saved"):
        TAPR().fit(DATA).save(tmp_path / "m")


def test_code_that_is_not_ours_never_touches_the_cache(cache, monkeypatch):
    with pytest.raises(TypeError):
        pooling.POOLINGS["avg"] = median
    for model, _, _ in (
        OWN[name] for name in ("selector", "selector step", "pooling", "descriptor", "finish")
    ):
        model.describe(DATA[:2])
    assert not list(cache.glob("descriptors/*"))
    model = tapr(selector="all")
    stock = model.describe(DATA[:2])
    with monkeypatch.context() as patched:
        patched.setattr(pooling, "segments", lambda length, count: [slice(0, 1)] * count)
        assert not np.array_equal(model.describe(DATA[:4])[:2], stock)
    assert np.array_equal(model.describe(DATA[:4]), clone(model).set_params(cache=False).describe(DATA[:4]))
    assert len(list(cache.glob("descriptors/*"))) == 4


@pytest.mark.parametrize(
    "selector",
    [steps.PhasedFrames(), steps.TruePhases(), steps.TrueCycle(), steps.RandomPhase(), steps.RandomWindow()],
    ids=lambda s: s.name,
)
def test_the_alignment_steps_take_any_length_and_save(selector, tmp_path):
    crowd = [sr.walker(p, c, n_frames=n, fps=12) for p, n in enumerate([1, 6, 8, 30]) for c in (1, 2)]
    model = sr.Pipeline("silhouettes", selector, steps.PhaseBins(3), cache=False).fit(crowd)
    model.save(tmp_path / "m")
    assert np.allclose(
        sr.load_model(tmp_path / "m").distances(crowd[::-1], crowd)[::-1], model.distances(crowd, crowd)
    )


def test_presets_are_their_pipelines():
    for preset in (sr.STAR(n_segments=2), sr.TAPR(matcher="svm"), sr.CDPM(), sr.Fusion(max_frames=1)):
        assert np.array_equal(by_hand(preset.pipeline(), 0), by_hand(preset, 0))


FAILS_WHILE_ANOTHER_WORKS = """
import itertools, threading, time, cv2, numpy as np, star_reid as sr
calls, busy = itertools.count(), threading.Event()
def describe(frames, masks):
    if next(calls) == 0:
        busy.wait(5)
        raise ValueError("my mistake")
    busy.set()
    end = time.monotonic() + 1.5
    while time.monotonic() < end:
        cv2.GaussianBlur(np.zeros((200, 1500), np.float32), (9, 9), 2)
    return np.ones((len(frames), 3))
sr.Pipeline(describe, masks="none", cache=False, n_jobs=2).describe([sr.walker(i, n_frames=1) for i in range(4)])
"""


def test_a_steps_error_ends_the_program_without_an_abort():
    done = subprocess.run([sys.executable, "-c", FAILS_WHILE_ANOTHER_WORKS], capture_output=True, text=True)
    assert done.returncode == 1 and "my mistake" in done.stderr
