"""Untidy files give the same pixels as tidy ones; damaged ones are named."""

import struct
import unicodedata

import av
import cv2
import numpy as np
import pytest
from PIL import Image

import star_reid as sr
from star_reid.data import checks

SOMEONE = sr.walker(1, n_frames=12)
FRAMES, MASKS = SOMEONE.frames, SOMEONE.masks


def write_video(path, frames, codec="mpeg4", options=None):
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(
            codec, 30, height=frames.shape[1], width=frames.shape[2], bit_rate=2_000_000
        )
        for frame in [*(av.VideoFrame.from_ndarray(f, "rgb24") for f in frames), None]:
            container.mux(stream.encode(frame))
    return path


def close(a, b):
    return a.shape == b.shape and np.abs(a.astype(int) - b).mean() < 6


@pytest.mark.parametrize("suffix", [".png", ".BMP", ".Tif", ".tiff"])
def test_order_litter_and_odd_paths(tmp_path, write_frames, suffix):
    folder = write_frames(tmp_path / "Zoë's [old] clips", FRAMES, suffix)
    write_frames(folder / ".ipynb_checkpoints", FRAMES[:1])
    for litter in (".DS_Store", "Thumbs.db", "desktop.ini", f"._1{suffix}"):
        (folder / litter).write_bytes(b"litter")
    assert np.array_equal(sr.read_tracklet(folder).frames, FRAMES)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "16-bit", "16-bit grey"])
def test_pixel_formats(tmp_path, mode, suffix):
    path, image = tmp_path / f"image{suffix}", Image.fromarray(FRAMES[0])
    if mode.startswith("16"):
        image = image.convert("L" if "grey" in mode else "RGB")
        cv2.imwrite(
            str(path),
            np.array(image.convert("RGB"))[..., ::-1][..., 0 if "grey" in mode else slice(3)].astype(
                np.uint16
            )
            * 257,
        )
    else:
        image = image.convert(mode)
        image.save(path)
    assert np.array_equal(sr.read_tracklet(path).frames[0], image.convert("RGB"))


@pytest.mark.parametrize("suffix", [".JPG", ".png", ".tif"])
def test_exif_rotation(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(FRAMES[0])).save(
        tmp_path / f"a{suffix}", exif=exif, **dict(quality=95) if suffix == ".JPG" else {}
    )
    assert close(sr.read_tracklet(tmp_path / f"a{suffix}").frames[0], FRAMES[0])


@pytest.mark.parametrize(("white", "suffix"), [(1, ".png"), (255, ".bmp"), (255, ".jpg")])
def test_mask_encodings(tmp_path, write_frames, white, suffix):
    frames, masks = (
        write_frames(tmp_path / "f", FRAMES),
        write_frames(tmp_path / "m", MASKS * np.uint8(white), suffix),
    )
    assert np.array_equal(sr.read_tracklet(frames, masks=masks).masks, MASKS)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif"])
@pytest.mark.parametrize("kept", [0, 0.05, 0.6, 0.95])
def test_a_cut_frame_is_named(tmp_path, write_frames, suffix, kept):
    victim = write_frames(tmp_path, FRAMES[:3], suffix) / f"2{suffix}"
    victim.write_bytes(victim.read_bytes()[: int(kept * victim.stat().st_size)])
    with pytest.raises(ValueError, match=f"2{suffix}"):
        sr.read_tracklet(tmp_path)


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


def test_limits(tmp_path, write_frames, monkeypatch):
    Image.new("1", (9000, 8000)).save(tmp_path / "huge.png")
    with pytest.raises(ValueError, match=r"huge.png.*limit"):
        sr.read_tracklet(tmp_path / "huge.png")
    monkeypatch.setattr(checks, "MAX_FRAMES", 11)
    for path in (write_frames(tmp_path / "long", FRAMES), write_video(tmp_path / "long.mp4", FRAMES)):
        with pytest.raises(ValueError, match=r"long.*limit"):
            sr.read_tracklet(path)


def summary(data):
    return [(t.person, t.camera, t.fingerprint()) for t in data]


def test_root_too_high_and_litter(footage):
    clean = summary(sr.load_dataset("folder", footage))
    (footage / "p0" / "Thumbs.db").touch()
    (footage.parent / "notes.txt").touch()
    (footage.parent / "__MACOSX" / "p0").mkdir(parents=True)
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
    paths = sorted(p.relative_to(footage) for p in footage.glob(pattern))
    text = "path,person,camera\n" + "".join(f"{p.as_posix()},{p.parts[0]},{p.parts[1]}\n" for p in paths)
    (footage / "list.csv").write_bytes(untidy(text).encode())
    assert summary(sr.load_dataset("folder", footage / "list.csv")) == summary(
        sr.load_dataset("folder", footage)
    )


def test_one_camera_is_matched_without_the_camera_rule():
    data = [
        sr.Tracklet(t.frames, t.person, "only") for t in sr.load_dataset("walkers", n_people=8, n_frames=1)
    ]
    scores = sr.benchmark(sr.TAPR(n_segments=1), data, trials=2)
    assert scores.unmatched == 0 and scores.queries == 2 * 4


@pytest.mark.parametrize("untidy", MANIFESTS.values(), ids=MANIFESTS)
@pytest.mark.parametrize("tail", ["1,4.5,7.25,0", "1,1,0.8", "-1,-1,-1,-1"])
def test_box_files(tmp_path, untidy, tail):
    clip = write_video(tmp_path / "scene.avi", FRAMES)
    ignored = "3,2,1,1,9,9,0" + tail[tail.index(",") :]
    (tmp_path / "boxes.txt").write_bytes(
        untidy(f"2,1,-3,11,20,30,{tail}\n1,1,5,11,20,30,{tail}\n{ignored}\n").encode()
    )
    [track], frames = sr.read_tracks(clip, tmp_path / "boxes.txt"), sr.read_tracklet(clip).frames
    assert (track.person, track.fps) == (1, 30)
    assert np.array_equal(track.frames[0], frames[0, 10:40, 4:24]) and np.array_equal(
        track.frames[1], frames[1, 10:40, :16]
    )


@pytest.mark.parametrize(
    "line", ["0,1,1,1,9,9", "1,-1,1,1,9,9", "1,1,1,1,9", "1,1,1,one,9,9", "99,1,1,1,9,9", ""]
)
def test_bad_box_files(tmp_path, write_frames, line):
    (tmp_path / "boxes.txt").write_text(line)
    with pytest.raises(ValueError, match=r"boxes.txt"):
        sr.read_tracks(write_frames(tmp_path, FRAMES[:2]), tmp_path / "boxes.txt")


def test_a_manifest_from_another_system_spells_accents_differently(tmp_path, write_frames):
    write_frames(tmp_path / "Zoë", FRAMES[:2])
    (tmp_path / "list.csv").write_text(
        unicodedata.normalize("NFD", "path,person,camera\nZoë,Zoë,1\n"), "utf-8"
    )
    assert [(t.person, len(t)) for t in sr.load_dataset("folder", tmp_path / "list.csv")] == [("Zoë", 2)]
