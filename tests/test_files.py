"""Untidy files give the same pixels as tidy ones; damaged ones are named."""

import cv2
import numpy as np
import pytest
from PIL import Image

import star_reid as sr
from star_reid.data import files
from star_reid.util import parameters

SOMEONE = sr.walker(1, n_frames=12)
FRAMES = SOMEONE.frames


def write_pages(path, frames, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, **options)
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


@pytest.mark.parametrize("suffix", [".JPG", ".png", ".tif", ".webp", ".avif", ".heic"])
def test_exif_rotation(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    lossy = {} if suffix in (".png", ".tif") else dict(quality=95)
    Image.fromarray(np.rot90(FRAMES[0])).save(tmp_path / f"a{suffix}", exif=exif.tobytes(), **lossy)
    assert close(sr.read_tracklet(tmp_path / f"a{suffix}").frames[0], FRAMES[0])


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif", ".webp", ".gif", ".avif", ".heic"])
@pytest.mark.parametrize("kept", [0, 0.05, 0.6, 0.95])
def test_a_cut_frame_is_named(tmp_path, write_frames, suffix, kept):
    victim = write_frames(tmp_path, FRAMES[:3], suffix) / f"2{suffix}"
    victim.write_bytes(victim.read_bytes()[: int(kept * victim.stat().st_size)])
    with pytest.raises(ValueError, match=f"2{suffix}"):
        sr.read_tracklet(tmp_path)


def test_limits(tmp_path, write_frames, monkeypatch):
    Image.new("1", (9000, 8000)).save(tmp_path / "huge.png")
    with pytest.raises(ValueError, match=r"huge.png.*limit"):
        sr.read_tracklet(tmp_path / "huge.png")
    monkeypatch.setattr(parameters, "MAX_FRAMES", 11)
    for path in (write_frames(tmp_path / "long", FRAMES), write_pages(tmp_path / "long.tif", FRAMES)):
        with pytest.raises(ValueError, match=r"long.*limit"):
            sr.read_tracklet(path)


@pytest.mark.parametrize("suffix", [".avif", ".HEIC", ".gif", ".jp2", ".tga", ".pcx", ".qoi", ".ppm", ".sgi"])
def test_other_still_formats(tmp_path, write_frames, suffix):
    assert close(sr.read_tracklet(write_frames(tmp_path, FRAMES[:2], suffix)).frames, FRAMES[:2])


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm", "pages"])
def test_deep_pixels_keep_their_contrast_and_do_not_flicker(tmp_path, bits, suffix):
    frames = np.array([FRAMES[0] // 8, FRAMES[0] * 0, FRAMES[1] | 128])
    deep = list(frames[..., ::-1].astype(np.uint16) << (bits - 8))
    if suffix == "pages":
        cv2.imwritemulti(str(tmp_path / "a.tif"), deep)
    else:
        for n, frame in enumerate(deep):
            cv2.imwrite(str(tmp_path / f"{n}{suffix}"), frame)
    assert np.array_equal(
        sr.read_tracklet(tmp_path / "a.tif" if suffix == "pages" else tmp_path).frames, frames
    )


def test_a_dark_picture_widened_to_16_bits_stays_dark(tmp_path):
    dark = FRAMES[0] // 32
    cv2.imwrite(str(tmp_path / "a.png"), dark[..., ::-1].astype(np.uint16) * 257)
    assert np.array_equal(files.read_image(tmp_path / "a.png"), dark)


def test_float_pixels_are_refused(tmp_path):
    Image.fromarray(FRAMES[0, ..., 0].astype(np.float32)).save(tmp_path / "a.tif")
    with pytest.raises(ValueError, match=r"a.tif"):
        sr.read_tracklet(tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", [".tif", ".gif", ".webp", ".png", ".avif"])
def test_many_frame_images_whole_and_truncated(tmp_path, suffix):
    path = write_pages(tmp_path / f"walk{suffix}", FRAMES, duration=[50] * 5 + [3000] + [50] * 6)
    clip = sr.read_tracklet(path)
    assert close(clip.frames, FRAMES) and clip.fps == (None if suffix == ".tif" else 20)
    with pytest.raises(ValueError, match=r"walk.* is a clip"):
        sr.read_tracklet(tmp_path)
    whole = path.read_bytes()
    for kept in (0.3, 0.55, 0.97):
        path.write_bytes(whole[: int(kept * len(whole))])
        with pytest.raises(ValueError, match="walk"):
            sr.read_tracklet(path)


def test_an_animation_without_durations_has_no_rate(tmp_path):
    assert sr.read_tracklet(write_pages(tmp_path / "a.gif", FRAMES)).fps is None


def test_a_stack_of_unequal_crops_is_a_clip(tmp_path):
    crops = [frame[: 128 - 8 * i] for i, frame in enumerate(FRAMES)]
    assert all(map(np.array_equal, sr.read_tracklet(write_pages(tmp_path / "a.tif", crops)).frames, crops))


@pytest.mark.parametrize(("name", "kind"), [("a.jpg", "MPO"), ("a.tif", "TIFF"), ("a.heic", "HEIF")])
def test_a_preview_is_not_a_frame(tmp_path, name, kind):
    path = write_pages(tmp_path / name, [FRAMES[0], FRAMES[0, ::4, ::4]], format=kind)
    assert not files.is_clip(path) and close(sr.read_tracklet(path).frames, FRAMES[:1])


def test_nothing_is_skipped_in_silence(tmp_path, write_frames):
    write_frames(tmp_path, FRAMES[:2])
    for name in ("notes.txt", "scores.xlsx", "Thumbs.db"):
        (tmp_path / name).touch()
    with pytest.warns(UserWarning, match=r"notes.txt.*scores.xlsx$") as caught:
        sr.read_tracklet(tmp_path)
    assert len(caught) == 1
    (tmp_path / "3.CR2").touch()
    for path in (tmp_path, tmp_path / "3.CR2"):
        with pytest.raises(ValueError, match=r"3.CR2.*cannot be read"):
            sr.read_tracklet(path)


def test_a_dangling_link_is_named(tmp_path):
    (tmp_path / "ann").symlink_to(tmp_path / "unplugged")
    with pytest.raises(FileNotFoundError, match=r"ann is a link to .*unplugged"):
        files.listing(tmp_path)


def test_listing_jpegs_does_not_open_them(tmp_path):
    for n in range(3):
        (tmp_path / f"{n}.jpg").touch()
    assert len(files.StoredTracklet(files.source_of(tmp_path))) == 3
    assert files.source_of(tmp_path / "0.jpg") == [tmp_path / "0.jpg"]
