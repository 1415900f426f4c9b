"""Protocols for which no real images are to hand, on generated frames."""

import json
import pickle
import re
import warnings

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


LAYOUTS = {
    "ward": ["WARD/000100010001.png"],
    "ilids-vid": [f"sequences/cam{c}/person001/cam{c}_person001_00317.png" for c in (1, 2)],
    "prid2011": [f"multi_shot/cam_{c}/person_0001/0001.png" for c in "ab"],
    "viper": [f"VIPeR/cam_{c}/000_45.bmp" for c in "ab"],
    "3dpes": ["3DPeS/RGB/100_3_FRAME_26_RGB.bmp"],
    "ipr": ["ipr/001_front.bmp"],
    "market1501": [
        *(f"Market/bounding_box_train/000{p}_c{c}s1_000451_03.jpg" for p in (2, 7) for c in (1, 2)),
        *(f"Market/bounding_box_test/{p}_c2s1_000151_01.jpg" for p in ("-1", "0000", "0001", "0003")),
        "Market/bounding_box_test/0001_c1s1_000151_01.jpg.jpg",
        "Market/query/0001_c1s1_001051_00.jpg",
        "Market/query/0003_c3s1_001051_00.jpg.jpg",
        "Market/gt_bbox/0001_c1s1_001051_00.jpg",
    ],
}


def lay_out(root, name):
    files = [root / file for file in LAYOUTS[name]]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 8)).save(file)
    return files


def test_market1501(tmp_path):
    lay_out(tmp_path, "market1501")
    (tmp_path / "Market/gt_query").mkdir()
    (tmp_path / "Market/query/Thumbs.db").touch()
    with warnings.catch_warnings(action="error"):
        data = pickle.loads(pickle.dumps(sr.load_dataset("market1501", tmp_path)))
    [split] = data.splits(0)
    assert data.trials == 1 and [t.person for t in data.for_training()] == [2, 2, 7, 7]
    assert [(t.person, t.camera) for t in data.pick(split.queries)] == [(1, 1), (3, 3)]
    assert [(t.person, t.camera) for t in data.pick(split.gallery)] == [(0, 2), (1, 1), (1, 2), (3, 2)]


@pytest.mark.parametrize("root", ["", "Market", "Market/query", "renamed"])
def test_the_folder_loader_points_to_market1501(tmp_path, root):
    lay_out(tmp_path, "market1501")
    if root == "renamed":
        (tmp_path / "Market/bounding_box_train").rename(tmp_path / "Market/train")
        (tmp_path / "Market").rename(tmp_path / root)
    with pytest.raises(ValueError, match="data set market1501"):
        sr.load_dataset("folder", tmp_path / root)


@pytest.mark.parametrize("name", ["viper", "ilids-vid", "prid2011"])
def test_the_folder_loader_does_not_take_cameras_for_people(tmp_path, name):
    lay_out(tmp_path, name)
    with pytest.raises(ValueError, match=f"not people.*{name}"):
        sr.load_dataset("folder", tmp_path)


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(
    "stray", ["{stem} copy{suffix}", "{stem} (1){suffix}", "{stem}_copy{suffix}", "New folder"]
)
def test_strays_among_the_pictures(tmp_path, name, stray):
    file = lay_out(tmp_path, name)[0]
    stray = file.with_name(stray.format(stem=file.stem, suffix=file.suffix))
    if stray.suffix:
        stray.write_bytes(file.read_bytes())
    else:
        stray.mkdir()
    with pytest.raises(ValueError, match=re.escape(stray.name)):
        sr.load_dataset(name, tmp_path)


@pytest.mark.parametrize("name", ["ilids-vid", "prid2011"])
@pytest.mark.parametrize("stray", ["person001 copy", "person001 (1)", "person1", "New folder"])
def test_strays_among_the_people(tmp_path, name, stray):
    (lay_out(tmp_path, name)[0].parents[1] / stray).mkdir()
    with pytest.raises(ValueError, match=re.escape(stray)):
        sr.load_dataset(name, tmp_path)


@pytest.mark.parametrize(("name", "level"), [("ilids-vid", 2), ("viper", 1), ("3dpes", 1), ("market1501", 1)])
def test_harmless_strays_are_named(tmp_path, name, level):
    file = lay_out(tmp_path, name)[0]
    (file.parents[level] / "New folder").mkdir()
    file.with_name("notes.txt").touch()
    with pytest.warns(UserWarning, match="New folder"), pytest.warns(UserWarning, match="notes.txt"):
        pickle.dumps(sr.load_dataset(name, tmp_path))


@pytest.mark.filterwarnings("ignore:No splits_prid2011.json")
@pytest.mark.parametrize("name", LAYOUTS)
def test_broken_links_that_are_no_part_of_the_set_change_nothing(tmp_path, name):
    file = lay_out(tmp_path, name)[0]
    if name == "ward":
        (tmp_path / "Masks").mkdir()
        (tmp_path / "Masks/WARD.mat").touch()
    before = [t.files() for t in sr.load_dataset(name, tmp_path)]
    above = file.parents[2 if name in ("ilids-vid", "prid2011") else 1]  # no picture or person lies here
    for folder in {above, tmp_path}:
        (folder / "backup drive").symlink_to(tmp_path / "unplugged")
    assert [t.files() for t in sr.load_dataset(name, tmp_path)] == before


@pytest.mark.parametrize(
    ("name", "link"),
    [("ipr", "Masks"), ("ipr", "ipr/masks"), ("3dpes", "3DPeS/MASK"), ("ipr", "ipr/002_back.bmp")],
)
def test_a_broken_link_to_a_part_of_the_set_is_an_error(tmp_path, name, link):
    lay_out(tmp_path, name)
    (tmp_path / link).symlink_to(tmp_path / "unplugged")
    with pytest.raises(FileNotFoundError, match=f"{link} is a link to .*unplugged"):
        sr.load_dataset(name, tmp_path)


def test_ipr_finds_masks_beside_its_folder_among_other_things(ipr):
    (ipr / "images").mkdir()
    for file in list(ipr.glob("*.BMP")):
        file.rename(ipr / "images" / file.name)
    (ipr / "backup drive").symlink_to(ipr / "unplugged")
    data = sr.load_dataset("ipr", ipr / "images")
    assert len(data) == 32 and all(t.masks[0].any() for t in data)
