"""A model file is checked against what its method needs before it is used."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import star_reid as sr
from star_reid.util import archives

DATA = sr.load_dataset("walkers", n_people=4, n_frames=1)
SMALL = dict(size=(40, 40))
MODELS = [
    sr.TAPR(n_segments=1, **SMALL),
    sr.STAR(matcher="svm", **SMALL),
    sr.CDPM(),
    sr.Fusion(["lomo"], bands=1, **SMALL),
]
FAULTS = {
    "NaN": lambda array: np.full(array.shape, np.nan),
    "empty": lambda array: np.zeros((0, *array.shape[1:])),
    "longer": lambda array: np.append(array, 1.0),
    "text": lambda array: np.full(array.shape, "1"),
    "missing": None,
}


def rewritten(path, **changes):
    with np.load(path) as stored:
        arrays = {name: array for name, array in (dict(stored) | changes).items() if array is not None}
    with path.with_name("rewritten").open("wb") as file:
        np.savez(file, **arrays)
    return path.with_name("rewritten")


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_every_array_is_checked(model, tmp_path):
    model.fit(DATA).save(tmp_path / "m")
    sr.load_model(rewritten(tmp_path / "m"))
    with np.load(tmp_path / "m") as stored:
        for name in stored:
            for fault in FAULTS.values():
                with pytest.raises(ValueError, match="rewritten is damaged"):
                    sr.load_model(rewritten(tmp_path / "m", **{name: fault and fault(stored[name])}))


@pytest.mark.parametrize(
    "change",
    [
        lambda header: header["params"].update(n_segments=2),
        lambda header: header["params"].update(n_segments=10**9),
        lambda header: header["params"].update(matcher="euclidean"),
        lambda header: header["params"].update(selector=dict(step="number", params={})),
        lambda header: header.update(method="eval"),
        lambda header: header.update(format="2"),
        lambda header: header.pop("steps"),
    ],
)
def test_the_header_is_checked(change, tmp_path):
    MODELS[0].fit(DATA).save(tmp_path / "m")
    with np.load(tmp_path / "m") as stored:
        header = json.loads(stored["header"].item())
    change(header)
    with pytest.raises(ValueError, match="rewritten is damaged"):
        sr.load_model(rewritten(tmp_path / "m", header=json.dumps(header)))


def test_sizes_are_refused_before_reading(tmp_path, monkeypatch, command, footage):
    MODELS[0].fit(DATA).save(tmp_path / "m")
    huge, lie = rewritten(tmp_path / "m", ratios_=None), io.BytesIO()
    np.lib.format.write_array_header_1_0(lie, dict(descr="<f8", fortran_order=False, shape=(10**12,)))
    with zipfile.ZipFile(huge, "a") as archive:
        archive.writestr("ratios_.npy", lie.getvalue())
    assert "does not hold" in command("search", huge, footage, footage, "--json", fails=True)
    monkeypatch.setattr(archives, "MAX_BYTES", 10_000)
    with pytest.raises(ValueError, match="over the limit"):
        sr.load_model(tmp_path / "m")


def test_loading_cannot_change_a_parameter(tmp_path):
    MODELS[0].fit(DATA).save(tmp_path / "m")
    assert sr.load_model(tmp_path / "m", n_jobs=1, cache=False).n_jobs == 1
    with pytest.raises(ValueError, match=r"fitted with retinex=0.5, not 1"):
        sr.load_model(tmp_path / "m", retinex=1)


def test_a_format_1_model_saves_as_format_2(tmp_path):
    old = sr.load_model(Path(__file__).parent / "models-v1/cdpm.model")
    old.save(tmp_path / "m")
    assert np.array_equal(sr.load_model(tmp_path / "m").distances(DATA, DATA), old.distances(DATA, DATA))
    assert "not recorded" in sr.benchmark(old, DATA, trials=1, fit=False).note
