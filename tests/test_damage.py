"""Damaged and growing footage gives the frames of the intact footage, with their numbers and times."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from threading import Event

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import star_reid as sr
from star_reid.data import timelines
from star_reid.data.origins import Gap
from star_reid.data.recordings import Recording, frame_of
from star_reid.data.scenes import scene
from star_reid.data.tracks import cut_tracks
from star_reid.search.box_files import boxes_of
from star_reid.search.detectors import Function, backgrounds
from star_reid.search.finding import find_boxes, repeats_itself

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "error::pytest.PytestUnraisableExceptionWarning"
)

COUNT, RATE, GOP, CELL = 120, 10, 20, 188
ALL = range(10_000)
MUXING = {"fast.mp4": {"movflags": "faststart"}, "fragments.mp4": {"movflags": "frag_keyframe+empty_moov"}}
CODECS = {"hevc.ts": "libx265", "a.hevc": "libx265", "a.avi": "mpeg4", "a.mjpeg": "mjpeg"}
STAMPED = ["fast.mp4", "fragments.mp4", "a.mkv", "a.ts", "hevc.ts", "a.avi", "a.flv"]
BARE = ["a.h264", "a.hevc", "a.mjpeg"]
BOXES = pd.DataFrame(
    dict(frame=range(1, COUNT + 1), id=1, left=range(6, COUNT + 6), top=11, width=16, height=40)
)


def pictures(seed=0):
    """A bright block that moves a pixel in each frame, in a camera's noise."""
    frames = (
        np.random.default_rng(seed).integers(40, size=(COUNT, 64, 160, 1), dtype=np.uint8).repeat(3, axis=3)
    )
    for number, frame in enumerate(frames, 1):
        frame[10:50, 4 + number : 20 + number] = 255
    return frames


def block(frame):
    columns = np.flatnonzero(frame[30, :, 0] > 150)
    return [[columns[0] + 1, 11, 16, 40]] if len(columns) else []


def record(path, seed=0, ticks=range(COUNT), codec=None, **tuning):
    codec = codec or CODECS.get(path.name, "libx264")
    options = {"g": str(GOP), "sc_threshold": "0", "threads": "1", "bf": "0" if codec == "mjpeg" else "2"}
    options |= {"x265-params": "log-level=none:scenecut=0", "x264-params": "b-adapt=0", "qmax": "20"} | tuning
    options["x264-params"] += ":cpu-independent=1"  # or the same cut would hit other bytes on another machine
    with av.open(path, "w", options=MUXING.get(path.name, {})) as out:
        stream = out.add_stream(codec, RATE, width=160, height=64, options=options)
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for tick, pixels in zip(ticks, pictures(seed)):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, RATE)
            out.mux(stream.encode(frame))
        out.mux(stream.encode())
    return path


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    home = tmp_path_factory.mktemp("intact")
    return {name: record(home / name) for name in STAMPED + BARE}


def inside(path, packet):
    """A position in the middle of a packet, at which a cell of MPEG-TS would start."""
    with av.open(path) as container:
        found = [p for p in container.demux() if p.size][packet]
        return (found.pos + found.size // 2) // CELL * CELL


def spoiled(whole, folder, how, first=45, last=65):
    data, a, b = whole.read_bytes(), inside(whole, first), inside(whole, last)
    rest = dict(
        zeroed=bytes(b - a) + data[b:], cut_out=data[b:], no_end=data[a : a + 7], one_cell=data[a + CELL :]
    )[how]
    (folder / whole.name).write_bytes(data[:a] + rest)
    return folder / whole.name


def remuxed(whole, path, lost):
    with av.open(whole) as source, av.open(path, "w") as out:
        stream = out.add_stream_from_template(source.streams.video[0])
        for index, packet in enumerate(p for p in source.demux() if p.size):
            if index not in lost:
                packet.stream = stream
                out.mux(packet)
    return path


def is_in(gaps, number):
    return any(gap.first <= number <= gap.last for gap in gaps)


def checked_against(whole, path):
    """The frame numbers and gaps of `path`, whose frames outside its gaps must be those of `whole`."""
    true = {moment.number: moment for moment in Recording(whole).moments(ALL)}
    recording = Recording(path, skip_damage=True)
    moments, gaps = list(recording.moments(ALL)), recording.gaps
    numbers = [moment.number for moment in moments]
    for number, time, frame in moments:
        assert time == true[number].time
        assert is_in(gaps, number) or np.array_equal(frame, true[number].frame)
    assert all(number in numbers or is_in(gaps, number) for number in range(1, numbers[-1]))
    for number, _, frame in [*moments[::17], moments[-1]]:
        assert is_in(gaps, number) or np.array_equal(frame_of(path, number), frame)
    assert recording.readable() == numbers and [m.number for m in recording.moments(ALL)] == numbers
    assert recording.gaps == gaps
    return numbers, gaps


@pytest.mark.parametrize(
    ("name", "how"),
    [(name, "zeroed") for name in STAMPED if name != "fragments.mp4"]
    + [(name, "cut_out") for name in STAMPED if "mp4" not in name],
)
def test_frames_and_boxes_after_a_hole(intact, tmp_path, name, how):
    path = spoiled(intact[name], tmp_path, how)
    numbers, [gap] = checked_against(intact[name], path)
    assert 38 <= gap.first <= 47 and 66 <= gap.last <= 100 and numbers[-1] == COUNT > len(numbers)
    assert gap[2:] == ((gap.first - 1) / RATE, (gap.last - 1) / RATE, "frames are lost or damaged")
    assert len(Recording(path, skip_damage=True).origin.digests) == COUNT

    gaps = []
    tracklets = sr.read_tracks(path, BOXES, gaps=gaps)
    assert gaps == [gap] and len(tracklets) > 1 and tracklets[-1].frame_numbers[-1] == COUNT
    for tracklet in tracklets:
        assert np.allclose(tracklet.times, (tracklet.frame_numbers - 1) / RATE)
        for number, crop in zip(tracklet.frame_numbers, tracklet.frames):
            assert is_in(gaps, number) or crop.mean(axis=(0, 2)).min() > 200
    again = cut_tracks(Recording(path, skip_damage=True), boxes_of(tracklets))
    assert [t.fingerprint() for t in again] == [t.fingerprint() for t in tracklets]


@pytest.mark.parametrize("name", ["fast.mp4", "fragments.mp4"])
def test_an_mp4_is_read_up_to_a_stretch_that_was_cut_out(intact, tmp_path, name):
    numbers, [gap] = checked_against(intact[name], spoiled(intact[name], tmp_path, "cut_out"))
    assert numbers[:40] == list(range(1, 41)) and gap.end is None


@pytest.mark.parametrize(
    ("name", "how", "seed"),
    [
        ("fast.mp4", "cut_out", 0),
        ("fragments.mp4", "cut_out", 0),
        ("hevc.ts", "one_cell", 0),
        ("hevc.ts", "cut_out", 7),
        ("a.avi", "cut_out", 6),
        ("a.avi", "zeroed", 7),
        ("a.avi", "no_end", 3),
    ],
)
def test_a_gap_covers_damage_that_is_noticed_a_packet_away(tmp_path, name, how, seed):
    whole = record(tmp_path / name, seed)
    true = {moment.number: moment.frame for moment in Recording(whole).moments(ALL)}
    with av.open(whole) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    (tmp_path / "lost").mkdir()
    for first in range(38, 48):  # around a keyframe
        recording = Recording(spoiled(whole, tmp_path / "lost", how, first, first + 20), skip_damage=True)
        changed = [m.number for m in recording.moments(ALL) if not np.array_equal(m.frame, true[m.number])]
        [gap] = recording.gaps
        assert all(is_in([gap], number) for number in changed), first
        assert gap.first >= sum(start <= inside(whole, first) for start in starts) - 5, first


def test_a_fragment_whose_header_is_lost_or_half_written(intact, tmp_path):
    whole, path = intact["fragments.mp4"], tmp_path / "a.mp4"
    data = whole.read_bytes()
    start = data.rindex(b"moof") - 4
    for rest in [bytes(8) + data[start + 8 :], *(data[start : start + kept] for kept in (5, 30, 90, 150))]:
        path.write_bytes(data[:start] + rest)
        numbers, gaps = checked_against(whole, path)
        assert numbers == list(range(1, 101)) and gaps == [Gap(101, 101, 10, None, "its end is missing")]


def test_one_lost_cell_costs_no_frame_of_a_long_gop(tmp_path):
    whole = record(tmp_path / "whole.ts", g="250")
    (tmp_path / "lost").mkdir()
    numbers, [gap] = checked_against(whole, spoiled(whole, tmp_path / "lost", "one_cell", first=10))
    assert len(numbers) >= COUNT - 1 and 8 <= gap.first <= 13 and gap.last == COUNT


def test_each_of_many_lost_cells_is_one_gap(intact, tmp_path):
    data = bytearray(intact["a.ts"].read_bytes())
    for packet in (107, 104, 64, 24, 21):
        start = inside(intact["a.ts"], packet)
        del data[start : start + CELL]
    (tmp_path / "a.ts").write_bytes(data)
    assert [gap.last for gap in checked_against(intact["a.ts"], tmp_path / "a.ts")[1]] == [40, 80, 120]


@pytest.mark.parametrize("lost", [{44}, {40}, range(44, 70)], ids=["one", "keyframe", "many"])
@pytest.mark.parametrize("b_frames", ["0", "2"])
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_packets_that_never_reached_the_recorder(tmp_path, suffix, b_frames, lost):
    whole = record(tmp_path / f"whole.{suffix}", bf=b_frames)
    path = remuxed(whole, tmp_path / f"lost.{suffix}", lost)
    numbers, [gap] = checked_against(whole, path)
    assert numbers[-1] == COUNT and gap.last == (60 if len(lost) == 1 else 80)
    with pytest.raises(ValueError, match=rf"lost.{suffix} is damaged.*gaps=\[\]"):
        sr.read_tracks(path, BOXES)


@pytest.mark.parametrize("name", [*STAMPED, "a.h264", "a.mjpeg"])
def test_boxes_past_a_missing_end(intact, tmp_path, name):
    path = spoiled(intact[name], tmp_path, "no_end")
    numbers, _ = checked_against(intact[name], path)
    assert 40 <= numbers[-1] <= 48
    for read in (sr.read_tracks, sr.find_tracks):
        gaps = []
        [tracklet] = read(path, BOXES, gaps=gaps)
        assert tracklet.frame_numbers.tolist() == numbers
        assert [(gap.last, gap.end, gap.cause) for gap in gaps] == [(COUNT, None, "its end is missing")]
        assert name in BARE or gaps[0].start == pytest.approx((gaps[0].first - 1) / RATE)
        with pytest.raises(ValueError, match=name):
            read(path, BOXES)


@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "fast.mp4"])
@pytest.mark.parametrize("every", [1, 3])
def test_no_track_is_filled_in_across_a_hole(intact, tmp_path, name, every):
    path, gaps = spoiled(intact[name], tmp_path, "zeroed", 45, 79), []
    table = find_boxes(path, block, every=every, gaps=gaps)
    assert len(gaps) == 1 and set(table.frame) <= set(Recording(path, skip_damage=True).readable())
    before, after = table[table.frame < gaps[0].first], table[table.frame > gaps[0].last]
    assert set(before.id).isdisjoint(after.id) and after.frame.max() == COUNT
    assert (after.left - after.frame - 5).abs().max() <= 1
    last = sr.find_tracks(path, block, every=every, gaps=[])[-1]
    assert np.allclose(last.times, (last.frame_numbers - 1) / RATE)


@pytest.mark.parametrize("name", BARE)
def test_a_stream_without_timestamps_ends_its_tracks_at_a_hole(intact, tmp_path, name):
    gaps, path = [], spoiled(intact[name], tmp_path, "zeroed", 44, 55)
    table = find_boxes(path, lambda frame: [[5, 5, 16, 40]], fps=RATE, gaps=gaps)
    assert table.id.iloc[0] != table.id.iloc[-1] and "may be too low" in gaps[0].cause
    assert np.array_equal(frame_of(path, table.frame.max()), frame_of(intact[name], COUNT))


def test_gaps_are_reported_whoever_is_found(intact, tmp_path):
    path, reports = spoiled(intact["fast.mp4"], tmp_path, "zeroed"), [[] for _ in range(5)]
    assert sr.find_tracks(path, lambda frame: [], gaps=reports[0]) == []
    assert find_boxes(path, BOXES[:0], gaps=reports[1]).empty
    assert sr.find_tracks(path, block, from_frame=500, gaps=reports[2]) == []
    assert sr.read_tracks(path, BOXES[50:55], gaps=reports[3]) == []
    with pytest.warns(UserWarning, match="no boxes"):
        sr.read_tracks(path, BOXES[:0], gaps=reports[4])
    assert len(reports[0]) == 1 and reports == reports[:1] * 5
    for read in (sr.find_tracks, find_boxes, sr.read_tracks):
        with pytest.raises(ValueError, match=r"fast.mp4 is damaged.*gaps=\[\]"):
            read(path, BOXES)
        with pytest.raises(TypeError, match="gaps must be a list"):
            read(path, BOXES, gaps=True)


def test_a_checkpoint_of_a_lost_frame_proves_nothing(intact, tmp_path):
    recording = Recording(spoiled(intact["a.ts"], tmp_path, "zeroed"), skip_damage=True)
    assert not repeats_itself(Function(block), recording, {55: np.ones((1, 5))})


def test_background_subtraction_in_a_damaged_street(tmp_path):
    scene(tmp_path / "street.mp4", people=3, spacing=4)
    whole, gaps = remuxed(tmp_path / "street.mp4", tmp_path / "street.ts", ()), []
    (tmp_path / "lost").mkdir()
    path = spoiled(whole, tmp_path / "lost", "cut_out", 50, 70)
    true, found = find_boxes(whole, "background"), find_boxes(path, "background", gaps=gaps)
    [gap] = gaps
    pairs = true[true.frame > gap.last].reset_index().merge(found, on="frame")
    errors = (pairs.left_x - pairs.left_y).abs().groupby(pairs["index"]).min()
    assert len(errors) > 0.9 * (true.frame > gap.last).sum() > 50 and errors.median() <= 1


def test_the_background_is_taken_from_the_frames_that_are_left(tmp_path, write_frames):
    folder = write_frames(tmp_path / "frames", np.full((62, 8, 8), 70, np.uint8))
    for number in range(1, 63, 2):
        (folder / f"{number}.png").write_bytes(b"")
    [(_, street)] = backgrounds(Recording(folder, skip_damage=True), RATE)
    assert (street == 70).all()


UNEVEN = {
    "steady": range(COUNT),
    "pauses": np.arange(COUNT) + 300 * (np.arange(COUNT) // 47),
    "skips": np.arange(COUNT) + np.arange(COUNT) // 13,
    "variable": np.cumsum([0, *np.random.default_rng(0).integers(1, 5, COUNT - 1)]),
}


@pytest.mark.parametrize("ticks", UNEVEN)
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "flv", "avi"])
def test_healthy_videos_have_no_gaps(tmp_path, suffix, ticks):
    tuning = {"codec": "mpeg4", "bf": "0"} if suffix == "avi" else {"x264-params": "open-gop=1:b-adapt=0"}
    path = record(tmp_path / f"b.{suffix}", ticks=map(int, UNEVEN[ticks]), **tuning)
    assert checked_against(path, path) == (list(range(1, COUNT + 1)), [])
    times = [moment.time for moment in Recording(path).moments(ALL)]
    assert np.allclose(times, np.divide(UNEVEN[ticks], RATE))


@pytest.mark.parametrize("name", ["MOT16-09/video.mp4", "PETS09-S2L1/video.mp4", "TUD-Campus"])
def test_real_footage_has_no_gaps(research, name):
    recording = Recording(research / "mot" / name, skip_damage=True)
    assert recording.readable() == list(recording.numbers) and recording.gaps == []


def test_nothing_to_decode(tmp_path):
    data = record(tmp_path / "whole.mp4").read_bytes()
    for name, content in {
        "empty.ts": b"",
        "empty.mp4": b"",
        "open.mp4": data[: data.index(b"moov") - 4],
    }.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=name):
            sr.find_tracks(tmp_path / name, block, gaps=[])


@pytest.mark.parametrize("name", STAMPED + BARE)
def test_a_file_cut_at_any_byte_is_the_same_recording(intact, tmp_path, name, monkeypatch):
    monkeypatch.setattr(timelines, "decode", None)  # an origin decodes nothing
    whole, data, path = Recording(intact[name]).origin, intact[name].read_bytes(), tmp_path / name
    start = inside(intact[name], GOP - 1)
    for end in [*range(start, start + 1500, 29), *range(inside(intact[name], 2), len(data), len(data) // 23)]:
        path.write_bytes(data[:end])
        part = Recording(path, skip_damage=True).origin
        assert part.is_same(whole) and whole.is_same(part)
    assert not Recording(record(path, seed=1), skip_damage=True).origin.is_same(part)


@pytest.mark.parametrize("kept", range(50, 54))
def test_frames_keep_their_numbers_when_b_frames_are_yet_to_come(intact, tmp_path, kept):
    whole = intact["fast.mp4"]
    path = remuxed(whole, tmp_path / "part.mp4", range(kept, COUNT))
    numbers, gaps = checked_against(whole, path)
    origin = Recording(path, skip_damage=True).origin
    assert (
        gaps == []
        and kept - 2 <= len(numbers) == len(origin.digests)
        and origin.is_same(Recording(whole).origin)
    )


def meddling(action):
    """A detector that does `action` when it sees its first frame."""
    waiting = [action]

    def detector(frame):
        while waiting:
            waiting.pop()()
        return block(frame)

    return detector


@pytest.mark.parametrize("name", ["fragments.mp4", "a.mkv", "a.ts", "a.avi", "a.flv", "a.h264", "a.mjpeg"])
def test_a_file_that_grows_during_a_run(intact, tmp_path, name):
    path = spoiled(intact[name], tmp_path, "no_end")
    data, before = intact[name].read_bytes(), Recording(path, skip_damage=True).origin
    [track] = sr.find_tracks(path, meddling(lambda: path.write_bytes(data)), gaps=[], resume=False)
    assert np.array_equal(track.origin.digests, before.digests) and track.origin.glance == before.glance
    assert 0 <= len(before.digests) - track.frame_numbers[-1] <= 3


@pytest.mark.parametrize("name", ["fragments.mp4", "a.mkv", "a.ts", "a.flv"])
def test_a_recorder_that_writes_all_the_while(intact, tmp_path, name):
    path, done = spoiled(intact[name], tmp_path, "no_end"), Event()
    rest = intact[name].read_bytes()[path.stat().st_size :]

    def write():
        with path.open("ab", buffering=0) as file:
            for start in range(0, len(rest), 97):
                file.write(rest[start : start + 97])
                done.wait(0.0005)

    with ThreadPoolExecutor(1) as recorder:
        recorder.submit(write)
        runs = [sr.find_tracks(path, block, gaps=[], resume=False)[0] for _ in range(4)]
        done.set()
    for track in runs:
        assert track.origin.is_same(Recording(path).origin)
        assert np.abs(track.boxes[:, 0] - track.frame_numbers - 5)[:-4].max() <= 1


@pytest.mark.parametrize("gaps", [None, []])
@pytest.mark.parametrize("new", ["other footage", "empty", "none yet"])
def test_a_file_that_is_replaced_during_a_run(intact, tmp_path, gaps, new):
    path = shutil.copyfile(intact["a.ts"], tmp_path / "a.ts")

    def rotate():
        path.rename(tmp_path / "a.1.ts")
        if new != "none yet":
            record(path, seed=1) if new == "other footage" else path.touch()

    with pytest.raises(ValueError, match=r"a\.ts"):
        sr.find_tracks(path, meddling(rotate), gaps=gaps, resume=False)


@pytest.fixture
def folder(tmp_path, write_frames):
    return write_frames(tmp_path / "frames", pictures()[:30], ".jpg")


@pytest.mark.parametrize("every", [1, 3])
def test_unreadable_pictures_in_a_folder(folder, every):
    whole, last = Recording(folder).origin, (folder / "30.jpg").read_bytes()
    (folder / "30.jpg").write_bytes(last[: len(last) // 2])
    assert Recording(folder, skip_damage=True).origin.is_same(whole)
    (folder / "11.jpg").write_bytes(b"")
    (folder / "12.jpg").write_text("no picture")
    gaps, cause = [], "pictures cannot be read"
    [track] = sr.find_tracks(folder, block, fps=RATE, every=every, gaps=gaps)
    assert gaps == [Gap(11, 12, 1.0, 1.1, cause), Gap(30, 30, 2.9, 2.9, cause)]
    assert {11, 12, 30}.isdisjoint(track.frame_numbers) and np.array_equal(
        track.boxes[:, 0], track.frame_numbers + 5
    )
    assert block(frame_of(folder, 13))[0][0] == 18
    with pytest.raises(ValueError, match=r"11.jpg cannot be read.*gaps=\[\]"):
        sr.read_tracks(folder, BOXES[:30])
    with pytest.raises(ValueError, match="frames has no frame 11"):
        frame_of(folder, 11)


def test_a_dangling_link_and_a_broken_picture_among_deep_ones(tmp_path):
    for number in (1, 2, 4):
        Image.fromarray(np.full((64, 160), 1000, np.uint16)).save(tmp_path / f"{number}.png")
    (tmp_path / "3.png").symlink_to("gone.png")
    (tmp_path / "5.png").touch()
    gaps = []
    [track] = sr.read_tracks(tmp_path, BOXES[:5], gaps=gaps)
    assert track.frame_numbers.tolist() == [1, 2, 4] and [gap[:2] for gap in gaps] == [(3, 3), (5, 5)]


def test_a_folder_with_no_readable_picture(tmp_path):
    (tmp_path / "1.jpg").touch()
    with pytest.raises(ValueError, match=f"{tmp_path.name} holds no picture"):
        sr.find_tracks(tmp_path, "background", gaps=[])


def test_a_folder_that_grows_or_is_replaced_during_a_run(folder, write_frames):
    [track] = sr.find_tracks(folder, meddling(lambda: write_frames(folder, pictures(), ".jpg")), resume=False)
    assert len(track) == len(track.origin.digests) == 30 and track.origin.is_same(Recording(folder).origin)
    with pytest.raises(ValueError, match=r"frames.*was replaced"):
        sr.find_tracks(
            folder, meddling(lambda: write_frames(folder, pictures(1), ".jpg")), gaps=[], resume=False
        )
