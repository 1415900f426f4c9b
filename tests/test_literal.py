"""The literal selector is the STAR paper's equations 1 to 4, and works wherever a selector does."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import star_reid as sr
from star_reid import steps
from star_reid.explore import cycle_explorer, lab, tracking_explorer
from star_reid.star.cycles import best_cycle
from star_reid.star.selection import track
from star_reid.star.tracking import colour_histograms
from star_reid.steps.roles import Clip

WIDTH = 64


@pytest.fixture(scope="module")
def someone():
    return sr.walker(0, n_frames=40)


@pytest.fixture(scope="module")
def tracks(someone):
    return track(someone.frames, someone.masks, "literal")


@pytest.fixture(scope="module")
def crowd():
    return sr.load_dataset("walkers", n_people=6, n_frames=12)


def cycle_of(tracks, curve):
    "The literal choice in one unsmoothed curve."
    made_up = replace(
        tracks, curves=np.array([curve], float), braid=np.zeros((WIDTH, len(curve), 3), np.uint8)
    )
    return best_cycle(made_up, smoothing=0)


def test_equation_1_takes_the_nearest_histogram(someone, tracks):
    labels = sr.superpixels(someone.frames)
    looks = [colour_histograms(f, each, each.max() + 1) for f, each in zip(someone.frames, labels)]
    for path in tracks.chosen:
        for here, k in zip(looks, path):
            distances = ((here - looks[0][path[0]]) ** 2).sum(1)
            assert distances[k] == pytest.approx(distances.min())


def test_masks_play_no_part(someone, tracks):
    assert np.array_equal(track(someone.frames, ~someone.masks, "literal").chosen, tracks.chosen)


@pytest.mark.parametrize(("reach", "found"), [(17, False), (17.5, True)])
def test_equation_2_has_its_bounds_at_17(tracks, reach, found):
    assert cycle_of(tracks, 32 + reach * np.array([0, 1, 0, -1, 0, 1, 0])).found == found


@pytest.mark.parametrize("period", [2, 4, 100])
@pytest.mark.parametrize(("level", "height"), [(32, 20), (5, 0.5)])
def test_a_cycle_may_have_any_length_height_and_side(tracks, period, level, height):
    cycle = cycle_of(tracks, level + height * np.cos(2 * np.pi * np.arange(-1, period + 2) / period))
    assert (cycle.found, cycle.start, cycle.end) == (True, 1, period + 1)
    assert cycle.score == pytest.approx(0)


def test_equation_3_is_the_score(tracks):
    values = np.array([55, 50, 30, 14, 10, 20, 36, 44, 54])
    angle = 2 * np.pi * np.arange(9) / 8
    [squares] = np.linalg.lstsq(np.column_stack([np.ones(9), np.cos(angle), np.sin(angle)]), values)[1]
    assert cycle_of(tracks, [40, *values, 40]).score == pytest.approx(np.log(1 - squares / (9 * WIDTH)))


def test_a_candidate_with_no_score_cannot_win(tracks):
    sawtooth = [40, 60, *np.linspace(4, 60, 20), 40]
    assert not cycle_of(tracks, sawtooth).found


def test_a_still_curve_has_no_extremes(tracks):
    assert not best_cycle(replace(tracks, curves=np.full((1, 40), 5.1))).found


@pytest.mark.parametrize("length", [1, 2, 4, 5, 6, 40])
def test_the_step_agrees_with_select_cycle(length):
    someone = sr.walker(0, n_frames=length)
    step = steps.WalkingCycle(smoothing=0, tracker=steps.FootTracker("literal"))
    assert Clip(someone).select(step).cycle == sr.select_cycle(someone, selector="literal", smoothing=0)


@pytest.mark.parametrize("method", [sr.STAR, sr.TAPR])
def test_it_is_saved_and_loaded(method, crowd, tmp_path):
    model, few = method(selector="literal", n_jobs=1).fit(crowd[:8]), crowd[8:]
    model.save(tmp_path / "literal.model")
    loaded = sr.load_model(tmp_path / "literal.model")
    assert loaded.selector == "literal"
    assert np.array_equal(loaded.distances(few, few), model.distances(few, few))
    assert not np.array_equal(model.describe(few), method(selector="paper", n_jobs=1).describe(few))


def test_the_widgets_offer_it(someone, tracks, crowd):
    curve = tracking_explorer(someone, "literal").set(seed=1).views["curve"].data[0].y
    assert np.allclose(curve, tracks.curves[1])
    cycle = sr.select_cycle(someone, selector="literal")
    said = cycle_explorer(someone).set(selector="literal").views["caption"].value
    assert f"frames {cycle.start} to {cycle.end}" in said
    bench = lab(crowd, trials=1).set(selector="literal")
    assert not bench.error and "literal" in bench.code


def test_the_command_sets_it(command, crowd, tmp_path):
    for tracklet in crowd[:6]:
        folder = tmp_path / "people" / f"person{tracklet.person}" / f"cam{tracklet.camera}"
        folder.mkdir(parents=True)
        for t, frame in enumerate(tracklet.frames):
            Image.fromarray(frame).save(folder / f"{t:03}.png")
    command(
        "train",
        "folder",
        tmp_path / "people",
        "--method",
        "star",
        "--set",
        "selector=literal",
        "--out",
        tmp_path / "literal.model",
    )
    assert sr.load_model(tmp_path / "literal.model").selector == "literal"
