"""A clip that FFmpeg plays is read at its true rate; one that has lost frames is named."""

import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
import pytest

import star_reid as sr
from star_reid.data import files
from star_reid.data.recordings import frame_of
from star_reid.evidence.footage import repeat_clip
from star_reid.util import parameters

# Reading a video warns of nothing, on any version of PyAV.
pytestmark = pytest.mark.filterwarnings(
    "error:::star_reid.data.video", "error::pytest.PytestUnraisableExceptionWarning"
)

WALK = sr.walker(1, n_frames=48).frames
FRAMES = WALK[:12]
OPEN_GOPS = {
    "libx264": {"x264-params": "open-gop=1:keyint=12:scenecut=0:b-adapt=0"},
    "libx265": {"x265-params": "keyint=12:scenecut=0:b-adapt=0:log-level=none"},
    "mpeg2video": {"g": "12", "bf": "2"},
    "mpeg4": {"g": "12", "bf": "2"},
}
CONTAINERS = [
    *(f"{suffix} libx264" for suffix in ("mp4", "mkv", "avi", "ts", "m2ts", "flv", "3gp")),
    *("avi mpeg4", "avi mjpeg", "webm libvpx", "wmv wmv2", "mpg mpeg2video", "flv flv", "mov libx265"),
]


def write_video(path, frames, codec="mpeg4", options=None, rate=30, milliseconds=None, tuning=None):
    with av.open(str(path), "w", options=options or {}) as container:
        container.metadata["title"] = "CAMERAXX"
        stream = container.add_stream(codec, rate, options=dict(tuning or {}), bit_rate=2_000_000)
        stream.metadata["title"] = stream.metadata["handler_name"] = "STREAMXX"
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        stream.codec_context.pix_fmt = "yuvj422p" if codec == "mjpeg" else "yuv420p"
        if milliseconds is not None:
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        for i, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            if milliseconds is not None:
                frame.pts, frame.time_base = int(milliseconds[i]), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def packet_starts(path):
    with av.open(str(path)) as container:
        return [packet.pos for packet in container.demux() if packet.size and packet.pos is not None]


def lose_frames(path, where="middle"):
    whole, starts = path.read_bytes(), packet_starts(path)
    a, b = starts[len(starts) // 2] + 200, starts[len(starts) * 2 // 3] + 200
    path.write_bytes(whole[:a] + (bytes(b - a) + whole[b:] if where == "middle" else b""))
    return path


def close(a, b):
    return a.shape == b.shape and np.abs(a.astype(int) - b).mean() < 6


@pytest.mark.parametrize("name", ["clip.MP4", "clip.avi", "clip.mkv", "clip é.mov"])
def test_clips_whole_and_truncated(tmp_path, name):
    path = write_video(tmp_path / name, FRAMES, options=dict(movflags="faststart") if "4" in name else None)
    clip = sr.read_tracklet(path)
    assert close(clip.frames, FRAMES) and clip.fps == pytest.approx(30)
    whole = path.read_bytes()
    for kept in (0, 0.3, 0.7):
        path.write_bytes(whole[: int(kept * len(whole))])
        with pytest.raises(ValueError, match=name):
            sr.read_tracklet(path)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.avi"])
def test_a_clip_cut_exactly_between_frames(tmp_path, name):
    path = write_video(tmp_path / name, FRAMES, options=dict(movflags="faststart") if "4" in name else None)
    with av.open(str(path)) as container:
        end = [packet.pos + packet.size for packet in container.demux() if packet.size][6]
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(ValueError, match=name):
        sr.read_tracklet(path)


@pytest.mark.parametrize("stated", [5, 500, 10**7])
def test_wrong_stated_frame_count(tmp_path, stated):
    path = write_video(tmp_path / "clip.avi", FRAMES)
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, content.index(b"avih") + 24, stated)
    struct.pack_into("<I", content, content.index(b"strh") + 40, stated)
    path.write_bytes(content)
    assert close(sr.read_tracklet(path).frames, FRAMES)


def test_video_rotation(tmp_path):
    path = write_video(tmp_path / "phone.mp4", np.ascontiguousarray(np.rot90(FRAMES, axes=(1, 2))))
    content = bytearray(path.read_bytes())
    struct.pack_into(
        ">5i", content, content.rindex(b"tkhd") + 44, 0, 65536, 0, -65536, 0
    )  # a quarter turn clockwise
    path.write_bytes(content)
    assert close(sr.read_tracklet(path).frames, FRAMES)


@pytest.mark.parametrize("rate", [25, 30, Fraction(30000, 1001)], ids=str)
@pytest.mark.parametrize("kind", CONTAINERS)
def test_containers_and_ordinary_rates(tmp_path, kind, rate):
    suffix, codec = kind.split()
    clip = sr.read_tracklet(write_video(tmp_path / f"a.{suffix}", WALK, codec, rate=rate))
    assert close(clip.frames, WALK) and clip.fps == pytest.approx(float(rate), abs=1e-3)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "flv"])
@pytest.mark.parametrize(
    ("gaps", "fps"),
    [
        ([40] * 23 + [30_000], 25),
        ([100] * 5 + [4000], 10),
        ([30, 50, 35, 45], 25),
        ([1, 1, 148], 20),
        ([1000], 1),
    ],
    ids=["pause", "many pauses", "uneven", "bursts", "time lapse"],
)
def test_the_rate_comes_from_the_timestamps(tmp_path, suffix, gaps, fps):
    times = np.cumsum(np.resize(gaps, len(WALK)))
    path = write_video(tmp_path / f"a.{suffix}", WALK, "libx264", rate=60, milliseconds=times)
    assert sr.read_tracklet(path).fps == pytest.approx(fps, rel=0.03)


@pytest.mark.parametrize(("name", "codec"), [("a.h264", "libx264"), ("a.mjpeg", "mjpeg")])
def test_a_bare_stream_has_no_rate_unless_it_is_given(tmp_path, name, codec):
    path = write_video(tmp_path / name, FRAMES, codec)
    assert close(sr.read_tracklet(path).frames, FRAMES)
    assert (sr.read_tracklet(path).fps, sr.read_tracklet(path, fps=12).fps) == (None, 12)


@pytest.mark.parametrize("fps", [0, -1, "25", np.nan])
def test_a_given_rate_is_checked(tmp_path, fps):
    with pytest.raises(ValueError, match="fps must be"):
        sr.read_tracklet(write_video(tmp_path / "a.mp4", FRAMES), fps=fps)


@pytest.mark.parametrize("dropped", [5, 9, 10, 11, 12, 15])
@pytest.mark.parametrize("suffix", ["mkv", "mp4", "ts"])
@pytest.mark.parametrize("codec", OPEN_GOPS)
def test_a_clip_cut_without_encoding_again(tmp_path, codec, suffix, dropped):
    whole = write_video(tmp_path / f"whole.{suffix}", WALK, codec, tuning=OPEN_GOPS[codec])
    with av.open(str(whole)) as source, av.open(str(tmp_path / f"cut.{suffix}"), "w") as out:
        stream = out.add_stream_from_template(source.streams.video[0])
        kept = [packet for packet in source.demux() if packet.size][dropped:]
        first_key = next(packet.pts for packet in kept if packet.is_keyframe)
        shown = sum(packet.pts >= first_key for packet in kept)
        for packet in kept:
            packet.stream = stream
            out.mux(packet)
    frames = sr.read_tracklet(tmp_path / f"cut.{suffix}").frames
    assert np.array_equal(frames, sr.read_tracklet(whole).frames[-shown:])


@pytest.mark.parametrize("where", ["middle", "end"])
@pytest.mark.parametrize("kind", CONTAINERS)
def test_lost_frames_are_an_error(tmp_path, kind, where):
    suffix, codec = kind.split()
    path = lose_frames(write_video(tmp_path / f"clip.{suffix}", WALK, codec), where)
    with pytest.raises(ValueError, match=f"clip.{suffix}"):
        sr.read_tracklet(path)


@pytest.mark.parametrize("name", ["clip.flv", "clip.mp4"])
def test_a_flash_video_cut_exactly_between_frames(tmp_path, name):
    path = write_video(tmp_path / "clip.flv", WALK, "flv").rename(tmp_path / name)
    path.write_bytes(path.read_bytes()[: packet_starts(path)[30]])
    with pytest.raises(ValueError, match=name):
        sr.read_tracklet(path)


def test_an_avi_recorded_through_a_pipe(tmp_path):
    class Pipe:
        name = "a.avi"
        write = (written := bytearray()).extend

    with av.open(Pipe(), "w", "avi") as out:
        stream = out.add_stream("mpeg4", 30, width=64, height=128, bit_rate=2_000_000)
        for frame in [*(av.VideoFrame.from_ndarray(f, "rgb24") for f in FRAMES), None]:
            out.mux(stream.encode(frame))
    (tmp_path / "a.avi").write_bytes(Pipe.written)
    assert close(sr.read_tracklet(tmp_path / "a.avi").frames, FRAMES)


@pytest.mark.parametrize(
    ("suffix", "tag"),
    [
        *((suffix, "CAMERAXX") for suffix in ("avi", "mkv", "mp4", "flv")),
        *((suffix, "STREAMXX") for suffix in ("avi", "mkv", "mp4")),
    ],
)
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Entrée 1", "latin1"),
        ("入口入口", "gbk"),
        ("入口カメ", "shift_jis"),
        ("Камера 1", "cp1251"),
        ("éé1", "utf-16"),
    ],
)
def test_tags_in_any_encoding(tmp_path, suffix, tag, text, encoding):
    """CAMERAXX is the container's tag, and STREAMXX the stream's."""
    path = write_video(tmp_path / f"a.{suffix}", FRAMES, "libx264")
    expected, content = sr.read_tracklet(path).frames, path.read_bytes()
    assert tag.encode() in content and len(text.encode(encoding)) == len(tag)
    path.write_bytes(content.replace(tag.encode(), text.encode(encoding)))
    clip = sr.read_tracklet(path)
    assert np.array_equal(clip.frames, expected) and clip.fps == pytest.approx(30)
    assert np.array_equal(frame_of(path, 7), expected[6])


def test_repeating_a_clip_whose_tags_are_not_utf_8(tmp_path):
    path = write_video(tmp_path / "a.mp4", FRAMES)
    path.write_bytes(path.read_bytes().replace(b"STREAMXX", "Entrée 1".encode("latin1")))
    repeat_clip(path, 2, tmp_path / "twice.mp4")
    assert close(sr.read_tracklet(tmp_path / "twice.mp4").frames, np.concatenate([FRAMES, FRAMES]))


@pytest.mark.parametrize(
    ("a", "b", "c", "d"),
    [m for x in (1, -1) for y in (1, -1) for m in ((x, 0, 0, y), (0, x, y, 0))],
)
def test_every_display_matrix(tmp_path, a, b, c, d):
    path = write_video(tmp_path / "a.mp4", FRAMES)
    stored = sr.read_tracklet(path).frames
    content = bytearray(path.read_bytes())
    struct.pack_into(">5i", content, content.rindex(b"tkhd") + 44, *(65536 * v for v in (a, b, 0, c, d)))
    path.write_bytes(content)
    y, x = np.mgrid[:128, :64]
    row, column = b * x + d * y, a * x + c * y
    assert np.array_equal(sr.read_tracklet(path).frames[:, row - row.min(), column - column.min()], stored)


def test_wanted_frames_from_two_clips_at_once(tmp_path):
    path = write_video(tmp_path / "a.mp4", FRAMES)
    pairs = list(zip(files.numbered_frames(path, {2, 12}), files.numbered_frames(path)))
    assert [(some[0], every[0]) for some, every in pairs] == [(2, 1), (12, 2)]
    assert np.array_equal(pairs[0][0][1], pairs[1][1][1])


def test_a_long_clip_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(parameters, "MAX_FRAMES", 11)
    with pytest.raises(ValueError, match=r"long.*limit"):
        sr.read_tracklet(write_video(tmp_path / "long.mp4", FRAMES))


def log_settings():
    return av.logging.get_level(), av.logging.get_skip_repeated()


@pytest.fixture(params=[(None, True), (av.logging.PANIC, False), (av.logging.VERBOSE, True)], ids=str)
def users_settings(request, tmp_path):
    """Writes whole.mkv and lost.mkv, whose damage shows only in FFmpeg's log, and then sets that log as a user might."""
    write_video(tmp_path / "whole.mkv", FRAMES, "mjpeg")
    lose_frames(write_video(tmp_path / "lost.mkv", WALK, "libx264"), "end")
    before = log_settings()
    av.logging.set_level(request.param[0])
    av.logging.set_skip_repeated(request.param[1])
    yield request.param
    av.logging.set_level(before[0])
    av.logging.set_skip_repeated(before[1])


def test_reading_leaves_the_log_as_the_user_set_it(tmp_path, users_settings):
    frames = files.numbered_frames(tmp_path / "whole.mkv")
    assert next(frames)[0] == 1 and log_settings() == users_settings
    with av.logging.Capture(local=False) as heard:  # a capture of ours that was left open would take this
        av.logging.log(av.logging.PANIC, "user", repr(tmp_path))
    assert ((av.logging.PANIC, "user", repr(tmp_path)) in heard) == (users_settings[0] is not None)
    del frames
    assert log_settings() == users_settings
    frame_of(tmp_path / "whole.mkv", 5)
    assert log_settings() == users_settings
    (tmp_path / "text.mkv").write_text("no video")
    for name in ("lost.mkv", "lost.mkv", "text.mkv"):
        with pytest.raises(ValueError, match=f"{name} is damaged"):
            sr.read_tracklet(tmp_path / name)
        assert log_settings() == users_settings


def test_a_setting_made_between_two_frames_is_kept(tmp_path, users_settings):
    frames = files.numbered_frames(tmp_path / "whole.mkv")
    next(frames)
    av.logging.set_level(av.logging.FATAL)
    assert len(list(frames)) == 11 and av.logging.get_level() == av.logging.FATAL


def test_threads_see_their_own_damage_and_leave_the_log_alone(tmp_path, users_settings):
    def outcome(name):
        try:
            return len(list(files.numbered_frames(tmp_path / name)))
        except ValueError as error:
            return str(error)

    names = ["whole.mkv", "lost.mkv"]
    alone = list(map(outcome, names))
    assert alone[0] == 12 and "lost.mkv is damaged" in alone[1]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(outcome, names * 40)) == alone * 40
    assert log_settings() == users_settings


def test_a_script_that_stops_halfway_through_a_video_ends_in_silence(tmp_path):
    script = """
import av, pathlib
av.logging.set_level(av.logging.FATAL)
from star_reid.data.files import numbered_frames
frames = numbered_frames(pathlib.Path("a.mp4"))
next(frames)
assert (av.logging.get_level(), av.logging.get_skip_repeated()) == (av.logging.FATAL, True)
"""
    write_video(tmp_path / "a.mp4", FRAMES)
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
