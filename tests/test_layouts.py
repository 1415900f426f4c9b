"""Protocols for which no real images are to hand, on generated frames."""

import json

import numpy as np
import pytest
from PIL import Image

import star_reid as sr


@pytest.fixture
def ipr(tmp_path):
    (tmp_path / "masks").mkdir()
    for person in range(1, 9):
        for view, heading in dict(Front=90, BACK=270, left=180, right=0).items():
            t = sr.walker(person, n_frames=1, heading=heading, occlusion=0)
            Image.fromarray(t.frames[0]).save(tmp_path / f"{person:03}_{view}.BMP")
            Image.fromarray(t.masks[0]).save(tmp_path / "masks" / f"{person:03}_{view.lower()}.png")
    return tmp_path


def test_ipr_references(ipr, command):
    for references, trials in ((1, 24), (3, 8)):
        printed = json.loads(
            command(
                "benchmark",
                "ipr",
                ipr,
                "--method",
                "cdpm",
                "--masks",
                "given",
                "--references",
                references,
                "--json",
            )
        )
        assert (printed["trials"], len(printed["cmc"]), printed["unmatched"]) == (trials, 4, 0) and printed[
            "cmc"
        ][0] > 0.4
    assert "references" in command("benchmark", "ipr", ipr, "--references", 4, fails=True)


def test_no_split_shares_people(ipr):
    for data in (sr.load_dataset("ipr", ipr, references=2), sr.load_dataset("walkers")):
        for split in np.concatenate([data.splits(trial) for trial in range(data.trials)]):
            assert {t.person for t in data.pick(split.train)}.isdisjoint(
                t.person for t in data.pick(split.queries + split.gallery)
            )
