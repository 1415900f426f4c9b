"""Matching with no labels, and with few."""

import json
import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest

import star_reid as sr
from star_reid.evidence.search_scores import with_labels_for
from star_reid.steps import matchers

DATA = sr.load_dataset("walkers", n_people=12, n_frames=1)
FIRST, SECOND = DATA[::2], DATA[1::2]


def test_the_prior_is_small_and_holds_only_numbers():
    path = files("star_reid") / "weights" / "prior.npz"
    arrays = dict(np.load(path, allow_pickle=False))
    assert path.stat().st_size < 10e6 and len(str(arrays.pop("network"))) > 8
    assert all(np.isfinite(array).all() for array in arrays.values())


def test_ready_needs_no_extra_and_no_network():
    script = """import sys
sys.addaudithook(lambda event, _: event == "socket.connect" and sys.exit("it used the network"))
import star_reid as sr
data = sr.load_dataset("walkers", n_people=4, n_frames=1)
print(sr.ready().distances(data[:2], data[2:5]).shape, *{"torch", "transformers", "huggingface_hub"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "(2, 3)", done.stderr


def test_a_distance_depends_on_its_two_tracklets_alone():
    together = sr.ready().distances(FIRST, SECOND)
    for i, j in [(0, 0), (3, 7), (11, 2)]:
        assert sr.ready().distances([FIRST[i]], [SECOND[j]])[0, 0] == pytest.approx(together[i, j], abs=1e-5)


def test_fitting_ready_learns_nothing():
    assert np.array_equal(sr.ready().fit(DATA).distances(FIRST, SECOND), sr.ready().distances(FIRST, SECOND))


@pytest.mark.parametrize("make", [sr.ready, lambda: sr.Fusion().fit(DATA[:6])], ids=["ready", "few labels"])
def test_a_saved_model_keeps_its_distances_when_another_prior_ships(make, tmp_path, monkeypatch):
    model = make()
    before = model.distances(FIRST, SECOND)
    model.save(tmp_path / "a.model")
    other = {
        name: np.roll(array, 1, axis=-1) if name.endswith("components_") else array
        for name, array in matchers._arrays().items()
    }
    monkeypatch.setattr(matchers, "_arrays", lambda: other)
    assert not np.allclose(make().distances(FIRST, SECOND), before, atol=1e-3)
    assert np.allclose(sr.load_model(tmp_path / "a.model").distances(FIRST, SECOND), before, atol=1e-6)


def test_from_60_people_on_the_prior_has_no_say():
    many = sr.load_dataset("walkers", n_people=60, n_frames=1)
    with_prior, without = (sr.Fusion(["lomo"], prior=prior).fit(many) for prior in (True, False))
    assert np.array_equal(with_prior.distances(FIRST, SECOND), without.distances(FIRST, SECOND))


@pytest.mark.parametrize(
    "swap",
    [
        dict(pooling=sr.steps.Segments(2)),
        dict(pooling="max"),
        dict(finish=np.sqrt),
        dict(descriptors=[sr.steps.Lomo(0.25), sr.steps.Lomo(0.5)]),
    ],
    ids=["segments", "max", "finish", "descriptors"],
)
def test_a_swapped_step_is_not_measured_by_a_prior_that_was_learned_without_it(swap):
    with_prior, without = (
        sr.Fusion(["lomo"], prior=prior).pipeline().set_params(**swap).fit(DATA[:12])
        for prior in (True, False)
    )
    assert np.array_equal(with_prior.distances(FIRST, SECOND), without.distances(FIRST, SECOND))


def test_the_branches_that_are_left_alone_keep_their_prior():
    pipeline = sr.Fusion().pipeline().set_params(selector=sr.steps.AllFrames())
    pipeline.set_params(descriptors=[sr.steps.Lomo(0.25), *pipeline.descriptors[1:]])
    assert list(pipeline.new_matcher().prior.parts) == ["retinex", "gog"]


def test_a_wrong_kind_is_refused():
    with pytest.raises(ValueError, match=r"kind.*plain.*deep"):
        sr.ready("deeper")


@pytest.mark.parametrize(("name", "least"), [("viper", 0.26), ("3dpes", 0.50)])
def test_no_labels_and_few_on_real_people(research, name, least):
    data = sr.load_dataset(name, research)
    without = sr.benchmark(sr.ready(), data, trials=2, fit=False).rank(1)
    assert without >= least
    model = sr.Fusion(size=data.size)
    X = model.describe(data)
    for count in (2, 10):
        scores = sr.benchmark(model.new_matcher(), with_labels_for(count, data), trials=2, features=X)
        assert scores.rank(1) >= without - 0.03, count


def test_the_command_scores_it_as_the_function_does(command, footage):
    said = json.loads(command("benchmark", "folder", footage, "--method", "ready", "--trials", 2, "--json"))
    wanted = sr.benchmark(sr.ready(), sr.load_dataset("folder", footage), trials=2, fit=False)
    assert said["cmc"] == pytest.approx(wanted.cmc) and said["map"] == pytest.approx(wanted.map)
