"""Of two bad files, the first is the one that is named, even if the second fails sooner and threads are on offer."""

import numpy as np
import pytest
from joblib import parallel_config

import star_reid as sr

BOXES = [[n, 1, 1, 1, 20, 40] for n in range(1, 5)]


@pytest.fixture(params=["header", "pixels"])
def home(request, tmp_path, write_frames):
    """Four frames in good/ and in bad/. There, the large 2.png and the small 3.png are cut short in one part.

    The parts are tried apart because some readers check every file's header before they decode any pixels.
    """
    noise = np.random.default_rng(0).integers(256, size=(800, 400, 3), dtype=np.uint8)
    write_frames(tmp_path / "good", np.zeros((4, 64, 32, 3), np.uint8))
    write_frames(tmp_path / "bad", [noise[:64, :32], noise, noise[:64, :32], noise[:64, :32]])
    for path in (tmp_path / "bad/2.png", tmp_path / "bad/3.png"):
        path.write_bytes(path.read_bytes()[: 20 if request.param == "header" else -1000])
    rows = [f"bad/{n}.png,ann,door" for n in range(1, 5)]
    (tmp_path / "list.csv").write_text("\n".join(["path,person,camera", *rows]))
    return tmp_path


READERS = {
    "frames": lambda home: sr.read_tracklet(home / "bad"),
    "masks": lambda home: sr.read_tracklet(home / "good", masks=home / "bad"),
    "entries": lambda home: [entry.frames for entry in sr.read_entries(home / "bad")],
    "manifest": lambda home: sr.load_dataset("folder", home / "list.csv")[0].frames,
    "writing": lambda home: sr.write_dataset(sr.read_entries(home / "list.csv"), home / "copy"),
    "boxes": lambda home: sr.read_tracks(home / "bad", BOXES),
    "scene": lambda home: sr.find_tracks(home / "bad", lambda frame: [], fps=1),
}


@pytest.mark.parametrize("reader", READERS)
def test_the_first_bad_file_is_named(home, reader):
    with parallel_config("threading", n_jobs=4), pytest.raises(ValueError, match=r"bad.2\.png"):
        READERS[reader](home)
