"""Folders, manifests and written data sets: nobody vanishes, and labels and rates are what they say."""

import csv
import pickle
import re
import shutil
import unicodedata

import av
import numpy as np
import pytest
from PIL import Image

import star_reid as sr
from star_reid.data import manifests
from star_reid.data.datasets import Split
from star_reid.data.manifests import write_dataset

SOMEONE = sr.walker(1, n_frames=12)
FRAMES, MASKS = SOMEONE.frames, SOMEONE.masks


def write_video(path, frames):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 30, height=frames.shape[1], width=frames.shape[2])
        for frame in [*(av.VideoFrame.from_ndarray(f, "rgb24") for f in frames), None]:
            container.mux(stream.encode(frame))
    return path


def write_image(path, *frames):
    first, *rest = map(Image.fromarray, frames or FRAMES[:1])
    path.parent.mkdir(parents=True, exist_ok=True)
    first.save(path, **dict(save_all=True, append_images=rest) if rest else {})
    return path


def write_manifest(folder, *lines):
    (folder / "list.csv").write_text("\n".join(lines), "utf-8")
    return folder / "list.csv"


def load(path, **options):
    return sr.load_dataset("folder", path, **options)


def labels(data):
    return [(t.person, t.camera, len(t)) for t in data]


def summary(data):
    return [(t.person, t.camera, t.fingerprint()) for t in data]


def test_root_too_high_and_litter(footage):
    clean = summary(sr.load_dataset("folder", footage))
    (footage / "p0" / "Thumbs.db").touch()
    (footage.parent / "notes.txt").touch()
    (footage.parent / "__MACOSX" / "p0").mkdir(parents=True)
    with pytest.warns(UserWarning, match="notes.txt"):
        assert summary(sr.load_dataset("folder", footage.parent)) == clean and len(clean) == 12


def test_clips_stills_and_labels(tmp_path, write_frames):
    for person in ("7", unicodedata.normalize("NFD", "Zoë")):
        write_frames(tmp_path / "stills" / person, FRAMES[:2])
        (tmp_path / "clips" / person / "door").mkdir(parents=True)
        write_video(tmp_path / "clips" / person / "door" / "a.mp4", FRAMES)
    described = {
        kind: [(t.person, t.camera, len(t)) for t in sr.load_dataset("folder", tmp_path / kind)]
        for kind in ("stills", "clips")
    }
    assert described["stills"] == [("7", None, 1)] * 2 + [("Zoë", None, 1)] * 2
    assert described["clips"] == [("7", "door", 12), ("Zoë", "door", 12)]


def test_ambiguous_folders(footage, write_frames):
    (footage / "p0" / "cam 3").mkdir()
    with pytest.raises(ValueError, match=r"cam 3.*empty"):
        sr.load_dataset("folder", footage)
    (footage / "p0" / "cam 3").rmdir()
    write_frames(footage / "p1", FRAMES[:1])
    with pytest.raises(ValueError, match=r"cannot tell.*p1"):
        sr.load_dataset("folder", footage)


def test_masks_must_match(footage, write_frames):
    for t in sr.load_dataset("folder", footage):
        write_frames(footage.with_name("my footage_masks") / t.person / t.camera, MASKS[:2, :100])
    with pytest.raises(ValueError, match=r"cam 1: mask 0 has shape"):
        sr.STAR().describe(sr.load_dataset("folder", footage))
    (footage.with_name("my footage_masks") / "p3" / "cam 2" / "2.png").unlink()
    with pytest.raises(FileNotFoundError, match=r"2.png has no mask"):
        sr.load_dataset("folder", footage)


MANIFESTS = {
    "plain": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n").replace("/", "\\"),
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";"),
    "capitals and gaps": lambda text: (
        "\n" + text.replace("path,person,camera", " Path , PERSON,Camera").replace("\n", "\n\n,,\n")
    ),
}


@pytest.mark.parametrize("untidy", MANIFESTS.values(), ids=MANIFESTS)
@pytest.mark.parametrize("pattern", ["*/*", "*/*/*.png"])
def test_manifests(footage, untidy, pattern):
    clean = summary(sr.load_dataset("folder", footage))
    paths = sorted(p.relative_to(footage) for p in footage.glob(pattern))
    text = "path,person,camera\n" + "".join(f"{p.as_posix()},{p.parts[0]},{p.parts[1]}\n" for p in paths)
    (footage / "list.csv").write_bytes(untidy(text).encode())
    assert summary(sr.load_dataset("folder", footage / "list.csv")) == clean


def test_one_camera_is_matched_without_the_camera_rule():
    data = [
        sr.Tracklet(t.frames, t.person, "only") for t in sr.load_dataset("walkers", n_people=8, n_frames=1)
    ]
    scores = sr.benchmark(sr.TAPR(n_segments=1), data, trials=2)
    assert scores.unmatched == 0 and scores.queries == 2 * 4


def test_a_manifest_from_another_system_spells_accents_differently(tmp_path, write_frames):
    write_frames(tmp_path / "Zoë", FRAMES[:2])
    (tmp_path / "list.csv").write_text(
        unicodedata.normalize("NFD", "path,person,camera\nZoë,Zoë,1\n"), "utf-8"
    )
    assert [(t.person, len(t)) for t in sr.load_dataset("folder", tmp_path / "list.csv")] == [("Zoë", 2)]


def test_fps_wherever_footage_comes_in(footage):
    write_video(footage.parent / "a.mp4", FRAMES)
    manifest = write_manifest(
        footage.parent,
        "path;person;camera;fps",
        "my footage/p0/cam 1;a;1;29,97",
        "my footage/p0/cam 2;a;2;",
        "a.mp4;b;1;",
        "a.mp4;b;2;5",
    )
    assert [t.fps for t in load(manifest)] == [29.97, None, pytest.approx(30), 5]
    for read in (load, sr.read_entries):
        assert [t.fps for t in read(manifest, fps=10)] == [29.97, 10, 10, 5]
        assert {t.fps for t in read(footage, fps=7)} == {7}
        with pytest.raises(ValueError, match="fps must be"):
            read(footage, fps=0)
    assert sr.read_entries(footage.parent / "a.mp4", fps=7)[0].fps == 7


@pytest.mark.parametrize("cell", ["25", "0", "-10", "fast", "nan", "1/0"])
def test_bad_and_conflicting_rates(footage, cell):
    rows = ["p0/cam 1/1.png,a,1,10", f"p0/cam 1/2.png,a,1,{cell}"]
    with pytest.raises(ValueError, match=r"line 3.*fps"):
        load(write_manifest(footage, "path,person,camera,fps", *rows))


@pytest.mark.parametrize("read", [load, sr.read_entries])
@pytest.mark.parametrize("level", ["root", "too high"])
@pytest.mark.parametrize("kind", ["empty", "notes", "raw", "dangling link", "loop", "link to itself"])
def test_nobody_vanishes(footage, read, level, kind):
    person = footage / "lost one"
    targets = {"dangling link": footage / "unplugged", "loop": footage.parent, "link to itself": person}
    if kind in targets:
        person.symlink_to(targets[kind])
    else:
        (person / "cam 1").mkdir(parents=True)
    if name := {"notes": "notes.txt", "raw": "1.cr2"}.get(kind):
        (person / "cam 1" / name).write_text("something")
    with pytest.raises((ValueError, FileNotFoundError), match="lost one"):
        read(footage if level == "root" else footage.parent)


def test_the_last_person_with_footage_is_not_taken_for_the_root(tmp_path):
    write_image(tmp_path / "ann" / "door" / "1.png")
    (tmp_path / "bob").mkdir()
    with pytest.raises(ValueError, match="bob"):
        load(tmp_path)


def test_linked_people_are_read(footage):
    before = summary(load(footage))
    (footage / "p0").symlink_to(shutil.move(footage / "p0", footage.parent / "elsewhere"))
    assert summary(load(footage)) == before


def test_other_files_are_listed_once(footage):
    for name in ("a.txt", "p0/b.json", "p1/cam 1/c.xml", "p2/cam 1/Thumbs.db"):
        (footage / name).touch()
    with pytest.warns(UserWarning) as said:
        assert len(load(footage)) == 12
    assert len(said) == 1 and re.findall(r"\w+\.(txt|json|xml|db)", str(said[0].message)) == [
        "txt",
        "json",
        "xml",
    ]


@pytest.mark.parametrize("suffix", [".gif", ".tif", ".webp"])
def test_many_frame_images_are_clips(tmp_path, suffix):
    for folder in ("deep/a/1", "deep/b/1", "shallow/a", "shallow/b", "flat"):
        for take in (3, 4):
            write_image(tmp_path / folder / f"a_1_{take}{suffix}", *FRAMES[:take])
    manifest = write_manifest(tmp_path, "path,person,camera", *(f"flat/a_1_{n}{suffix},a,1" for n in (3, 4)))
    for data in (
        load(tmp_path / "deep"),
        load(tmp_path / "shallow"),
        load(manifest),
        load(tmp_path / "flat", pattern="{person}_{camera}_{frame}"),
        sr.read_entries(tmp_path / "flat", stills=False),
    ):
        assert [len(t) for t in data][:2] == [3, 4]
    with pytest.raises(ValueError, match="own row"):
        load(write_manifest(tmp_path, "path,person,camera", "flat,a,1"))


def test_options_without_effect(footage):
    manifest = write_manifest(footage, "path,person,camera,fps", "p0/cam 1,a,1,10")
    for name, root, options in [
        ("folder", manifest, dict(masks=footage)),
        ("folder", manifest, dict(pattern="{person}")),
        ("folder", manifest, dict(fps=25)),
        ("folder", footage, dict(pattern="{person}")),
        ("folder", footage, dict(references=2)),
        ("viper", footage, dict(fps=10)),
        ("walkers", None, dict(masks=footage)),
    ]:
        with pytest.raises(
            ValueError, match=rf"{min(options)} has no effect|no option {min(options)}|a pattern labels"
        ):
            sr.load_dataset(name, root, **options)


@pytest.mark.parametrize(
    "pattern", ["{person}_c{camera}_{frame}", "{person}_c{camera}_*.png", r"(?P<person>\d+)_c(?P<camera>\d+)"]
)
def test_a_flat_folder_labelled_by_its_names(tmp_path, pattern):
    for name, i in {"007_c1_9": 0, "007_c1_10": 1, "007_c12_1": 2, "7_c1_1": 3}.items():
        write_image(tmp_path / f"{name}.png", FRAMES[i])
        write_image(tmp_path / "masks" / f"{name}.png", MASKS[i])
    data = pickle.loads(pickle.dumps(load(tmp_path, pattern=pattern, fps=5)))
    assert sorted(labels(data)) == [("007", "1", 2), ("007", "12", 1), ("7", "1", 1)]
    walk = max(data, key=len)
    assert np.array_equal(walk.frames, FRAMES[:2]) and np.array_equal(walk.masks, MASKS[:2]) and walk.fps == 5
    with pytest.raises(ValueError, match="pattern"):
        load(tmp_path)
    write_image(tmp_path / "holiday.png")
    with pytest.raises(ValueError, match=r"holiday\.png does not fit"):
        load(tmp_path, pattern=pattern)


def test_labels_that_look_like_a_slip_are_pointed_out(footage):
    manifest = write_manifest(footage, "path,person,camera", "p0/cam 1,Ann,1", "p0/cam 2,ann,2")
    with pytest.warns(UserWarning, match="line 3: person 'ann'"):
        assert [t.person for t in load(manifest)] == ["Ann", "ann"]


def split_rows():
    def part(person, camera):
        return "train" if person < 3 else "query" if camera == 1 else "gallery"

    return [f"p{p}/cam {c},{p},{c},{part(p, c)}" for p in range(6) for c in (1, 2)]


def test_a_manifest_with_its_own_split(footage):
    data = load(write_manifest(footage, "path,person,camera,split", *split_rows()))
    for same in (data, pickle.loads(pickle.dumps(data)), load(write_dataset(data, footage.parent / "again"))):
        assert same.trials == 1 and same.splits(0) == [Split([0, 1, 2, 3, 4, 5], [6, 8, 10], [7, 9, 11])]
        assert {t.person for t in same.for_training()} == {"0", "1", "2"}
    assert sr.benchmark(sr.TAPR(n_segments=1), data).queries == 3


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("p0/cam 1/1.png,0,3,query", "both train and query"),
        ("p0/cam 1/1.png,9,1,test", "not 'test'"),
        ("p0/cam 1/1.png,9,1,", "not ''"),
        ("p3/cam 1,3,,gallery", "find itself"),
    ],
)
def test_bad_splits(footage, row, cause):
    with pytest.raises(ValueError, match=rf"line 14.*{cause}"):
        load(write_manifest(footage, "path,person,camera,split", *split_rows(), row))


def test_a_split_without_cameras_can_be_scored(footage):
    rows = [re.sub(r",\d,(\w+)$", r",,\1", row) for row in split_rows()]
    data = load(write_manifest(footage, "path,person,camera,split", *rows))
    assert sr.benchmark(sr.TAPR(n_segments=1), data).queries == 3


AWKWARD = [
    *["Ann", "ann", "a/b", "a\\b", "..", ".hidden", "CON", "masks", "x" * 300, "入口", "Zoë", "Zoe\u0308"],
    *["=1+1", "'=1+1", "+1", "-1", "@a", "\t=1", " a ", "a\r\nb", 'say "a", b;', "", "None", "007", "7"],
    *[7, -1, 1.5, np.int64(8)],
]


@pytest.mark.parametrize("name", ["out", "new/out.v2", "=out.csv", "."])
def test_written_tracklets_read_back_the_same(tmp_path, name):
    empty, full = np.zeros_like(MASKS[0]), np.ones_like(MASKS[0])
    tracklets = [
        sr.Tracklet(FRAMES, "a", "door", MASKS, fps=30000 / 1001),
        sr.Tracklet([FRAMES[0], FRAMES[1, :50, :9]], "a", "door", [MASKS[0], MASKS[1, :50, :9]]),
        sr.Tracklet(FRAMES[:2], "a", None, [empty, full], fps=7),
        *(sr.Tracklet(FRAMES[0, :8, :4], label, label) for label in AWKWARD),
    ]
    path = write_dataset(tracklets, tmp_path / name)
    for read in (load, sr.read_entries):
        for before, after in zip(tracklets, read(path), strict=True):
            assert (after.person, after.camera, after.fps) == (before.person, before.camera, before.fps)
            for (frame, mask), again in zip(before.each_pair(), after.each_pair(), strict=True):
                assert np.array_equal(frame, again[0]) and np.array_equal(mask, again[1])
    [manifest] = tmp_path.rglob("*.csv")
    with manifest.open(encoding="utf-8-sig", newline="") as file:
        assert {
            cell for row in csv.reader(file) for cell in row if cell.lstrip().startswith(tuple("=+-@"))
        } == {"-1"}


@pytest.mark.parametrize(
    ("name", "taken"), [("a", "a"), ("a", "a/mine.txt"), ("a.csv", "a.csv"), ("a.csv", "a_files/mine.txt")]
)
def test_writing_overwrites_nothing(tmp_path, name, taken):
    (tmp_path / taken).parent.mkdir(exist_ok=True)
    (tmp_path / taken).write_text("mine")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(FileExistsError):
        write_dataset([SOMEONE], tmp_path / name)
    assert set(tmp_path.rglob("*")) == before and (tmp_path / taken).read_text() == "mine"


@pytest.mark.parametrize("name", ["new/a", "a.csv"])
def test_a_failed_write_leaves_nothing(footage, tmp_path, monkeypatch, name):
    data = load(footage)
    (footage / "p5" / "cam 2" / "2.png").write_text("damaged")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(ValueError, match=r"2\.png"):
        write_dataset(data, tmp_path / name)

    def disk_is_full(path, **options):
        raise OSError("no space")

    monkeypatch.setattr(manifests, "atomic", disk_is_full)
    with pytest.raises(OSError, match="no space"):
        write_dataset(data[:2], tmp_path / name)
    assert set(tmp_path.rglob("*")) == before


def test_a_written_folder_is_read_whole_and_by_its_manifest(tmp_path):
    path = write_dataset([SOMEONE], tmp_path / "out")
    with pytest.raises(ValueError, match="give that folder itself"):
        load(tmp_path)
    write_image(path / "newcomer" / "1.png")
    with pytest.raises(ValueError, match=r"newcomer.*not listed"):
        load(path)


def test_track_ids_of_two_videos_are_neither_written_nor_scored(tmp_path, write_frames):
    (tmp_path / "boxes.txt").write_text("1,1,5,5,20,40\n2,1,5,5,20,40")
    tracks = [
        t
        for name in "ab"
        for t in sr.read_tracks(write_frames(tmp_path / name, FRAMES[:2]), tmp_path / "boxes.txt")
    ]
    with pytest.raises(ValueError, match="track id"):
        write_dataset(tracks, tmp_path / "out")
    with pytest.raises(ValueError, match="track id"):
        sr.benchmark(sr.TAPR(), tracks)


@pytest.mark.parametrize("place", ["", "p1", "p1/cam 1", "new", "new/cam 1"])
@pytest.mark.parametrize("name", ["bad.mp4", "bad.png", "bad.nef", "link.jpg", "link"])
def test_entries_without_the_files_that_cannot_be_listed(footage, place, name):
    def described(tracklets):
        return [(t.name, t.person, t.camera, len(t)) for t in tracklets]

    before, bad, errors = described(sr.read_entries(footage)), footage / place / name, []
    bad.parent.mkdir(parents=True, exist_ok=True)
    bad.symlink_to("gone") if "link" in name else bad.write_text("no footage")
    with pytest.raises((ValueError, FileNotFoundError), match=name):
        sr.read_entries(footage)
    assert described(sr.read_entries(footage, unreadable=errors)) == before
    assert sr.read_entries(bad, unreadable=errors) == []
    assert len(errors) == 1 and str(bad) in str(errors[0])


def test_faults_of_the_layout_stay_errors_beside_unreadable_files(footage):
    (footage / "nobody").mkdir()
    with pytest.raises(ValueError, match="nobody holds no images"):
        sr.read_entries(footage, unreadable=[])
    with pytest.raises(FileNotFoundError, match="typo does not exist"):
        sr.read_entries(footage / "typo", unreadable=[])
    with pytest.raises(TypeError, match="unreadable must be a list"):
        sr.read_entries(footage, unreadable=True)


@pytest.mark.parametrize("given", ["", "star-reid.csv"])
@pytest.mark.parametrize("name", ["bad.mp4", "bad.png", "bad.nef", "link.jpg", "frames/link.jpg"])
def test_a_manifest_without_the_rows_that_cannot_be_listed(tmp_path, write_frames, name, given):
    for folder in ("good", "frames"):
        write_frames(tmp_path / folder, sr.walker(n_frames=2).frames)
    bad, errors = tmp_path / name, []
    bad.symlink_to("gone") if "link" in name else bad.write_text("no footage")
    row = "" if "/" in name else f"{name},cy,door"
    (tmp_path / "star-reid.csv").write_text(f"path,person,camera\ngood,ann,door\nframes,bob,door\n{row}")
    with pytest.raises((ValueError, FileNotFoundError), match=bad.name):
        sr.read_entries(tmp_path / given)
    people = [t.person for t in sr.read_entries(tmp_path / given, unreadable=errors)]
    assert people == (["ann", "bob"] if row else ["ann"]) and len(errors) == 1 and str(bad) in str(errors[0])
