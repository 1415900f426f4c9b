"""A plain run stays easy to follow, and loads only what it uses."""

import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest

import star_reid as sr
from star_reid.steps import descriptors
from star_reid.steps.registry import PRESETS, registered

DATA = sr.load_dataset("walkers", n_people=4, n_frames=1)


def test_lomo_is_a_few_calls_below_fit(monkeypatch):
    stacks = []
    monkeypatch.setattr(
        descriptors, "lomo", lambda *a, **k: stacks.append(traceback.extract_stack()) or sr.lomo(*a, **k)
    )
    sr.Fusion(n_jobs=1).fit(DATA)
    ours = [call for call in stacks[0] if Path(call.filename).is_relative_to(sr.__path__[0])]
    assert ours[0].name == "fit" and len(ours[1:]) <= 8
    assert "memory" not in {Path(call.filename).stem for call in ours}


@pytest.mark.parametrize("name", [preset.name for preset in PRESETS.values() if not preset.downloads])
def test_fit_builds_its_pipeline_once(name, monkeypatch):
    built, preset = [], registered(name)
    pipeline = preset.pipeline
    monkeypatch.setattr(preset, "pipeline", lambda self: built.append(self) or pipeline(self))
    preset().fit(DATA)
    assert len(built) == 1


def test_a_subclass_that_describes_in_its_own_way_is_fitted_on_that():
    class Short(sr.TAPR):
        def describe(self, tracklets):
            return super().describe(tracklets)[:, :700]

    model = Short().fit(DATA)
    assert model.matcher_.n_features_in_ == 700
    assert np.allclose(sr.Gallery(model).add(DATA).distances(DATA), model.distances(DATA, DATA), atol=1e-4)


COMPARES = """
import sys, star_reid as sr
data, model = sr.load_dataset("walkers", n_people=8, n_frames=1), sr.TAPR(n_segments=1)
results = [sr.compare(dict(tapr=model), data, 1), sr.sweep(model, data, dict(retinex=[0, 1]), 1)]
assert all("rank 1" in repr(result) for result in results)
assert not {"plotly", "ipywidgets", "star_reid.explore"} & set(sys.modules)
assert [len(result.figure.data[0].x) for result in results] == [1, 2]
"""


def test_comparing_loads_plotly_only_for_a_figure():
    done = subprocess.run([sys.executable, "-c", COMPARES], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
