"""From whole scenes to tracklets: every kind of detector, box files, killed runs and clusters."""

import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from PIL import Image

import star_reid as sr
from star_reid.data import tracks as tracks_module
from star_reid.data.scenes import frame_of, scene
from star_reid.evidence.track_scores import score_tracks, true_boxes
from star_reid.search.box_files import boxes_of
from star_reid.search.detectors import Network
from star_reid.search.finding import find_boxes, write_boxes
from star_reid.vision import networks

needs_deep = pytest.mark.skipif(not networks.installed(), reason="needs the deep extra")


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    path = tmp_path_factory.mktemp("scene") / "street.mp4"
    return path, scene(path, people=3, spacing=1)


def block_at(step, level=255):
    frame = np.zeros((64, 128, 3), np.uint8)
    frame[10:50, 4 + 2 * step : 20 + 2 * step] = level
    return frame


def bright(frame, level=100):
    rows, columns = np.nonzero(frame[..., 0] > level)
    return [[columns.min() + 1, rows.min() + 1, np.ptp(columns) + 1, np.ptp(rows) + 1]] if len(rows) else []


@pytest.fixture
def blocks(tmp_path):
    """A folder in which a block walks from the third frame on."""

    def write(names=range(1, 25), folder="frames", level=255):
        (tmp_path / folder).mkdir(exist_ok=True)
        for step, name in enumerate(names):
            Image.fromarray(block_at(step, level * (step >= 2))).save(tmp_path / folder / f"{name}.png")
        return tmp_path / folder

    return write


def described(tracklets):
    return [
        (
            t.name,
            t.person,
            t.camera,
            t.fingerprint(),
            t.frame_numbers.tolist(),
            t.boxes.tolist(),
            str(t.times),
        )
        for t in tracklets
    ]


def checkpoints(cache):
    return list(cache.glob("detections/*"))


def test_background_without_the_extra(street, monkeypatch, capsys, tmp_path, cache):
    video, truth = street
    monkeypatch.setattr(networks, "installed", lambda: False)
    tracklets = sr.find_tracks(video, every=3)
    said = capsys.readouterr()
    assert "background subtraction" in said.err and said.out == "" and not checkpoints(cache)
    scores = score_tracks(boxes_of(tracklets), truth)
    assert scores.recall > 0.85 and scores.purity > 0.97 and set(scores.main.values()) == {1, 2, 3}
    for t in tracklets:
        assert t.fps == 15 and set(np.diff(t.frame_numbers)) == {1} and t.footage == video.resolve()
        assert np.allclose(t.times, (t.frame_numbers - 1) / 15)
    again = sr.read_tracks(video, write_boxes(tracklets, tmp_path / "boxes.txt"))
    assert described(again) == described(tracklets)
    assert np.loadtxt(tmp_path / "boxes.txt", delimiter=",").shape == (sum(map(len, tracklets)), 10)


def test_other_tracklets_have_no_place():
    for t in (sr.walker(), sr.Tracklet(block_at(0))):
        assert (t.footage, t.frame_numbers, t.times, t.boxes) == (None,) * 4


def test_a_det_file_with_every_third_frame(street, tmp_path):
    video, truth = street
    real = truth[truth.frame % 3 == 1].assign(id=-1, visibility=40.0)
    ghost = real.drop_duplicates("frame").assign(left=200, top=5, width=20, height=40, visibility=-0.3)
    pd.concat([real, ghost]).to_csv(tmp_path / "det.txt", header=False, index=False)
    found = find_boxes(video, str(tmp_path / "det.txt"), min_score=0)
    assert found.id.nunique() == 3 and min(score_tracks(found, truth)[:4]) > 0.95
    assert find_boxes(video, tmp_path / "det.txt").id.nunique() == 4
    real.assign(frame=real.frame + 100).to_csv(tmp_path / "det.txt", header=False, index=False)
    with pytest.raises(ValueError, match=r"det.txt, line \d+: .*ends before this box"):
        find_boxes(video, tmp_path / "det.txt")


@pytest.mark.parametrize(
    "names, options",
    [
        (range(1, 25), {}),
        (range(24), {"fps": 10}),
        (range(101, 125), {}),
        (range(101, 125), {"match": "order"}),
        (range(0, 72, 3), {"fps": 30}),
        ([f"12h{minute:02}m{second:02}" for minute in (0, 1) for second in range(0, 60, 5)], {}),
        ("abcdefghijklmnopqrstuvwx", {}),
    ],
)
def test_folders_read_back_however_they_are_numbered(blocks, tmp_path, names, options):
    folder = blocks(names)
    [found] = sr.find_tracks(folder, bright, **options)
    assert len(found) == 22 and found.frames.min() == 255 and found.fps == (10 if "fps" in options else None)
    assert np.array_equal(frame_of(folder, found.frame_numbers[0], "match" in options), block_at(2))
    for boxes in ([found], find_boxes(folder, bright, **options)):
        again = sr.read_tracks(folder, write_boxes(boxes, tmp_path / "boxes.txt"), fps=options.get("fps"))
        assert described(again) == described([found])


def test_a_pause_in_the_recording_ends_a_track_and_shows_in_the_times(tmp_path):
    with av.open(str(tmp_path / "door.mp4"), "w") as out:
        stream = out.add_stream("mpeg4", 10, width=128, height=64)
        for step in range(24):
            frame = av.VideoFrame.from_ndarray(block_at(step), "rgb24")
            frame.pts, frame.time_base = step + 600 * (step >= 12), Fraction(1, 10)
            out.mux(stream.encode(frame))
        out.mux(stream.encode())
    before, after = sr.find_tracks(tmp_path / "door.mp4", bright)
    assert (before.times[-1], after.times[0], after.frame_numbers[0]) == (1.1, 61.2, 13)


def test_short_and_slow_footage(blocks):
    assert [len(t) for t in sr.find_tracks(blocks(range(1, 9), "short"), bright, fps=30)] == [6]
    assert [len(t) for t in sr.find_tracks(blocks(), bright, fps=0.5)] == [22]


def test_nobody(blocks, tmp_path, capsys):
    folder = blocks(level=0)
    assert sr.find_tracks(folder, "background") == [] and "Found nobody" in capsys.readouterr().err
    empty = write_boxes([], tmp_path / "boxes.txt")
    assert sr.find_tracks(folder, lambda frame: None) == sr.find_tracks(folder, empty) == []
    with pytest.warns(UserWarning, match="no boxes"):
        assert sr.read_tracks(folder, empty) == []


@pytest.mark.parametrize(
    "detector, options, cause",
    [
        (lambda frame: [[1, 2, 3]], {}, "shape"),
        (lambda frame: "nobody", {}, "gave a str"),
        (lambda frame: [[5, 5, np.nan, 9]], {}, "not finite"),
        (lambda frame: [[90, 10, 106, 50]], {}, "two corners"),
        (bright, {"min_score": 0.5}, "no scores"),
        (bright, {"every": 0}, "every must be"),
        ("background", {"device": "cuda"}, "no effect"),
        ("dets.txt", {}, "does not exist"),
        (7, {}, "detector must be"),
        ("backgrond", {}, "detector must be"),
    ],
)
def test_mistakes_are_named(blocks, detector, options, cause):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=cause):
        sr.find_tracks(blocks(), detector, **options)


def test_what_write_boxes_refuses(blocks, tmp_path):
    here, there = (sr.find_tracks(blocks(folder=name), bright) for name in ("here", "there"))
    for tracklets, cause in [
        (here + there, "one video"),
        (here + here, "one track id"),
        ([sr.walker()], "no boxes"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            write_boxes(tracklets, tmp_path / "boxes.txt")
    assert not (tmp_path / "boxes.txt").exists()


class Stopping:
    """Counts its calls, and is interrupted at one of them."""

    calls, stop_at = 0, None

    def __init__(self, level=100):
        self.level = level

    def __call__(self, frame):
        Stopping.calls += 1
        if Stopping.calls == Stopping.stop_at:
            raise KeyboardInterrupt
        return bright(frame, self.level)


@pytest.mark.parametrize("change", [None, "video", "setting", "unseen setting", "no resuming"])
def test_only_a_run_of_the_same_job_is_resumed(blocks, cache, change, monkeypatch):
    folder = blocks()
    Stopping.calls, Stopping.stop_at = 0, 20
    with pytest.raises(KeyboardInterrupt):
        find_boxes(folder, Stopping())
    Stopping.calls, Stopping.stop_at = 0, None
    if change == "video":
        Image.fromarray(block_at(9)).save(folder / "9.png")
    if change == "unseen setting":
        monkeypatch.setattr(Stopping, "level", property(lambda self: 255, lambda *_: None), raising=False)
        detector = Stopping()
        vars(detector)["level"] = 100
    else:
        detector = Stopping(101 if change == "setting" else 100)
    found = find_boxes(folder, detector, resume=change != "no resuming")
    assert Stopping.calls >= 24 if change else Stopping.calls <= 8
    assert found.equals(find_boxes(folder, detector, resume=False)) and (change or not checkpoints(cache))


def test_a_killed_process_resumes(street, cache, capsys):
    script = """if True:
        import os, signal, sys
        from star_reid.search import finding
        from star_reid.search import checkpoints
        add = checkpoints.Checkpoint.add
        checkpoints.Checkpoint.add = lambda self, n, boxes: add(self, n, boxes) if n < 100 else os.kill(os.getpid(), 9)
        finding.find_tracks(sys.argv[1], "background", every=3)
    """
    assert subprocess.run([sys.executable, "-c", script, street[0]]).returncode == -signal.SIGKILL
    resumed = find_boxes(street[0], "background", every=3)
    assert "Resuming: 33 frames" in capsys.readouterr().err and not checkpoints(cache)
    assert resumed.equals(find_boxes(street[0], "background", every=3))


def test_an_unusable_cache_costs_only_the_checkpoint(blocks, tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("STAR_REID_CACHE", str(tmp_path / "a file"))
    with pytest.warns(UserWarning, match="cannot be resumed"):
        assert len(sr.find_tracks(blocks(), bright)) == 1


def test_memory_does_not_grow_with_the_length(tmp_path, monkeypatch):
    monkeypatch.setattr(tracks_module, "MOST_IN_MEMORY", 0)
    Image.fromarray(np.kron(block_at(0), np.ones((2, 2, 1), np.uint8))).save(tmp_path / "frame.bmp")
    peaks = []
    for length in (20, 200):
        (folder := tmp_path / str(length)).mkdir()
        for number in range(1, length + 1):
            shutil.copy(tmp_path / "frame.bmp", folder / f"{number}.bmp")
        tracemalloc.start()
        sr.find_tracks(folder, bright)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 180 * 3000  # a frame has 98,000 bytes, a crop 7,700 and a signature 6,900


def test_dask_with_a_worker_killed(cluster, street, blocks, tmp_path):
    folder, killed, client_pid = blocks(), str(tmp_path / "killed"), os.getpid()

    def dying(frame):
        columns = np.flatnonzero(frame[30, :, 0])
        if len(columns) and columns[0] == 24 and os.getpid() != client_pid and not Path(killed).exists():
            Path(killed).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return [[columns[0] + 1, 11, 16, 40]] if len(columns) else []

    with parallel_config(backend="dask"):
        remote, moving = find_boxes(folder, dying), find_boxes(street[0], "background", every=8)
    assert Path(killed).exists() and remote.equals(find_boxes(folder, bright))
    assert moving.equals(find_boxes(street[0], "background", every=8))


@needs_deep
def test_the_default_network(street, tmp_path, write_frames, capsys):
    video, truth = street
    folder = write_frames(tmp_path / "frames", [frame_of(video, number) for number in (61, 62, 63)])
    tracklets = sr.find_tracks(folder, fps=15)
    assert "facebook/detr-resnet-50, in 2 of its 3 frames" in capsys.readouterr().err
    shown = truth[truth.frame.between(61, 63)]
    assert score_tracks(boxes_of(tracklets), shown.assign(frame=shown.frame - 60)).recall > 0.6


@needs_deep
def test_another_kind_of_network_from_a_folder(tmp_path):
    import transformers

    for name, labels in [("people", {0: "Pedestrian"}), ("tables", {0: "table", 1: "chart"})]:
        shape = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
        config = transformers.YolosConfig(id2label=labels, num_detection_tokens=5, **shape)
        transformers.YolosForObjectDetection(config).save_pretrained(tmp_path / name)
        transformers.YolosImageProcessor().save_pretrained(tmp_path / name)
    assert Network(tmp_path / "people", min_score=0, rows=64).boxes(block_at(0)).shape == (5, 5)
    Image.fromarray(block_at(0)).save(tmp_path / "still.png")
    with pytest.raises(ValueError, match='no class called "person"'):
        sr.find_tracks(tmp_path / "still.png", tmp_path / "tables")


@needs_deep
def test_boxes_of_one_data_type_are_not_resumed_in_the_other(monkeypatch):
    settings = set()
    for name in networks.DTYPES:
        monkeypatch.setenv("STAR_REID_DTYPE", name)
        settings.add(Network().settings)
    assert len(settings) == 2


@needs_deep
def test_deformable_attention_runs_in_float32(tmp_path, monkeypatch):
    import transformers

    backbone = transformers.TimmBackboneConfig(backbone="resnet10t", out_indices=[2, 3, 4])
    shape = dict(d_model=32, encoder_layers=1, decoder_layers=2, num_queries=5, id2label={0: "person"})
    config = transformers.DeformableDetrConfig(backbone_config=backbone, **shape)
    transformers.DeformableDetrForObjectDetection(config).save_pretrained(tmp_path)
    transformers.DeformableDetrImageProcessor().save_pretrained(tmp_path)
    boxes = []
    for name in networks.DTYPES:
        monkeypatch.setenv("STAR_REID_DTYPE", name)
        boxes.append(Network(tmp_path, min_score=0, rows=64).boxes(block_at(0)))
    assert boxes[0].shape == (5, 5) and np.array_equal(*boxes)


def test_background_subtraction_on_a_real_video(research):
    video = research / "mot/PETS09-S2L1/video.mp4"
    found, truth = (
        boxes[boxes.frame > 265] for boxes in (find_boxes(video, "background"), true_boxes(video))
    )
    scores = score_tracks(found, truth)
    assert scores.recall > 0.8 and scores.purity > 0.95 and scores.idf1 > 0.55


@pytest.mark.parametrize("every", [1, 3, 5])
def test_from_frame(blocks, every):
    folder = blocks(range(101, 141))
    [whole] = sr.find_tracks(folder, bright, every=every)
    for first in (1, 111, 112):
        [rest] = sr.find_tracks(folder, bright, every=every, from_frame=first)
        assert 0 <= rest.frame_numbers[0] - max(first, whole.frame_numbers[0]) < every
        assert np.array_equal(rest.boxes[every:], whole.boxes[every - len(rest) :])
    for first in (140, 141, 10**6):  # one frame is no track, as it is none in the whole footage
        assert sr.find_tracks(folder, bright, every=every, from_frame=first) == []


@pytest.mark.parametrize(
    "size", [64, (64,), (64, 128, 3), (0, 128), (64.5, 128), "64", ("64", "128")], ids=repr
)
def test_size_is_checked(street, size):
    for read in (sr.read_tracks, sr.find_tracks):
        with pytest.raises(ValueError, match=r"size.* must be"):
            read(*street, size=size)


def test_crops_at_the_working_size_have_the_same_descriptors(research):
    home = research / "mot" / "MOT16-09"
    boxes = pd.read_csv(home / "gt" / "gt.txt", header=None).to_numpy()
    boxes = boxes[(boxes[:, 0] <= 25) & (boxes[:, 6] == 1)][:, :6]
    large, small = (sr.read_tracks(home / "video.mp4", boxes, size=size) for size in (None, (64, 128)))
    assert max(len(t.frames[0]) for t in large) > 200 and max(t.frames[0].size for t in small) == 64 * 128 * 3
    assert np.array_equal(sr.ready().describe(large), sr.ready().describe(small))


@pytest.mark.parametrize("read", [sr.read_tracks, sr.find_tracks])
def test_the_start_and_the_default_camera(street, tmp_path, read, capsys):
    video, truth = shutil.copyfile(street[0], tmp_path / "door_2027-01-05_0800.mp4"), street[1]
    named = read(video, truth)[0]
    assert (str(named.start), named.camera) == ("2027-01-05 08:00:00", str(tmp_path.resolve() / "door.mp4"))
    assert "by the file's name" in capsys.readouterr().err
    stated = read(video, truth, start="2027-02-01 09:30+01:00", camera="gate")[0]
    assert (str(stated.start), stated.camera) == ("2027-02-01 09:30:00+01:00", "gate")
    assert "starts at" not in capsys.readouterr().err and read(*street)[0].start is None
    with pytest.raises(ValueError, match="start must be"):
        read(video, truth, start="08:00")
