"""The lab from Python."""

import threading
from dataclasses import dataclass

import numpy as np
import pytest

import star_reid as sr
from star_reid import steps
from star_reid.explore import lab

DATA = sr.load_dataset("walkers", n_people=12, n_frames=2)


@dataclass(frozen=True)
class Rows(steps.FrameDescriptor):
    every: int = steps.number(4, 1, 16, whole=True)
    masked: bool = steps.choice(True)

    def __call__(self, frames, masks):
        return (
            (frames * (masks | (not self.masked))[..., None])
            .mean(2)[:, :: self.every]
            .reshape(len(frames), -1)
        )


def test_every_method_and_a_users_step_get_controls():
    bench = lab(DATA, sr.Fusion(["lomo", Rows()], size=(40, 40)), trials=1)
    bench.set(descriptors__1__every=7, bands=2)
    assert bench.model.descriptors[1] == Rows(7) and eval(bench.code).map == bench.scores.map
    bench.set(descriptors=("lomo",))
    assert bench.controls["descriptors__1__every"].disabled and bench.model.descriptors == ("lomo",)
    bench.set(method="CDPM", bins=8)
    assert bench.code == "sr.benchmark(sr.CDPM(bins=8), DATA, trials=1)" and bench.controls["degree"].disabled
    assert not bench.set(kernel="poly").controls["degree"].disabled
    assert list(bench.table()["model"])[-2:] == ["sr.CDPM(bins=8)", "sr.CDPM(bins=8, kernel='poly')"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: lab(DATA.validation(), sr.TAPR(n_segments=1)),
        lambda: lab(DATA[4:], sr.TAPR(n_segments=1, pooling=lambda counts: counts[-1]), trials=3),
        lambda: lab(sr.load_dataset("walkers", n_people=14, n_frames=1, seed=2).validation(), sr.CDPM()),
    ],
)
def test_the_copied_line_gives_the_labs_scores_on_the_labs_people(make):
    bench = make()
    again = eval(bench.code).outcomes
    assert again.people == bench.scores.outcomes.people and np.array_equal(
        again.ranks, bench.scores.outcomes.ranks
    )


def test_a_newer_move_cancels_an_older_one():
    entered, gate, calls = threading.Event(), threading.Event(), []

    def waiting(counts):
        calls.append(1)
        entered.set()
        gate.wait()
        return counts[0]

    bench = lab(
        sr.load_dataset("walkers", n_people=40, n_frames=1),
        sr.TAPR(n_segments=1, pooling=waiting, n_jobs=1),
        trials=1,
    )
    entered.wait()
    bench.controls["pooling"].value = "avg"
    gate.set()
    assert list(bench.table()["pooling"]) == ["avg"] and len(calls) < 10


def test_an_interrupted_run_has_no_scores_and_cannot_be_pinned():
    def interrupted(tracklet):
        raise KeyboardInterrupt

    bench = lab(DATA, sr.TAPR(n_segments=1), trials=1)
    bench.pin()
    bench.pin()
    bench.set(selector=interrupted).pin()
    assert [run.model.selector for run in bench.pinned] == ["gait"] and "KeyboardInterrupt" in bench.error
    with pytest.raises(RuntimeError, match="has no result"):
        _ = bench.scores


@pytest.mark.parametrize(
    "model",
    [sr.STAR(matcher="svm"), sr.TAPR(matcher="euclidean"), sr.CDPM(), sr.Fusion(), sr.Pipeline(Rows())],
    ids=str,
)
def test_the_parts_add_up_to_the_distance(model):
    bench = lab(DATA, model, trials=1).set(query=2)
    bars, copy = (
        bench.query_views.matches.chart.data,
        bench.book.fitted(bench.model, None).distances(*[bench.run.search.queries[2]] * 2).item(),
    )
    explained = copy + sum(sum(bar.y) for bar in bars if bar.offsetgroup == "rank 1")
    assert explained == pytest.approx(bench.run.search.distances[2].min(), rel=1e-3, abs=1e-4)


def test_the_notebook_can_work_while_labs_do():
    labs = [lab(DATA, sr.STAR(masks="predicted", n_segments=m), trials=1) for m in (1, 2, 3)]
    mine = [sr.person_masks(sr.walker(p, n_frames=2).frames) for p in range(30)]
    assert np.array_equal(mine[0], sr.person_masks(DATA[0].frames))
    assert [bench.scores.map for bench in labs] == [eval(bench.code).map for bench in labs]


def test_labels_stay_text():
    hostile = [
        sr.Tracklet(t.frames, f"<img src=x>{t.person}", t.camera, t.masks, name="<img src=x>") for t in DATA
    ]
    bench = lab(sr.Dataset("<img src=x>", hostile), sr.TAPR(n_segments=1), trials=2)
    bench.pin()
    bench.set(masks="given")

    def texts(widget):
        return [
            getattr(widget, "value", ""),
            *(text for child in getattr(widget, "children", ()) for text in texts(child)),
        ]

    shown = " ".join(text for text in texts(bench) if isinstance(text, str))
    assert "<img src=x" not in shown and shown.count("&lt;img src=x") > 5
