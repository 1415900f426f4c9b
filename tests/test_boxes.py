"""Boxes as trackers really write them are cut from the right pictures; ambiguous ones are refused."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import star_reid as sr
from star_reid.data import tracks as tracks_module
from star_reid.data.identities import check_identities
from star_reid.util import parameters

FRAMES = sr.walker(1, n_frames=12).frames
UNTIDY = {
    "plain": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ","),
    "gaps": lambda text: "\n" + text.replace("\n", "\n\n,,\n"),
    "spaces": lambda text: "# made on Monday\n" + text.replace(",", "  "),
    "title": lambda text: "Door camera\n\n" + text.replace(",", "\t"),
}


@pytest.fixture
def clip(tmp_path):
    with av.open(str(tmp_path / "scene.avi"), "w") as container:
        stream = container.add_stream("mpeg4", 30, height=128, width=64, bit_rate=2_000_000)
        for frame in [*(av.VideoFrame.from_ndarray(f, "rgb24") for f in FRAMES), None]:
            container.mux(stream.encode(frame))
    return tmp_path / "scene.avi"


@pytest.fixture
def numbered(tmp_path):
    """A folder of frames whose grey level is the number in their name."""

    def write(numbers, name="{:06}.png"):
        (tmp_path / "frames").mkdir()
        for n in numbers:
            Image.new("RGB", (64, 128), (n, n, n)).save(tmp_path / "frames" / name.format(n))
        return tmp_path / "frames"

    return write


@pytest.fixture
def saved(tmp_path):
    def save(*lines):
        (tmp_path / "boxes.txt").write_bytes("\n".join(lines).encode())
        return tmp_path / "boxes.txt"

    return save


def rows(frames, track=1, tail=()):
    return [[frame, track, 5, 11, 20, 30, *tail] for frame in frames]


def levels(tracklets):
    return [[int(frame[0, 0, 0]) for frame in t.frames] for t in tracklets]


@pytest.mark.parametrize("untidy", UNTIDY.values(), ids=UNTIDY)
@pytest.mark.parametrize("tail", ["1,4.5,7.25,0", "1,1,0.8", "-1,-1,-1,-1"])
def test_box_files(clip, saved, untidy, tail):
    ignored = "3,2,1,1,9,9,0" + tail[tail.index(",") :]
    boxes = saved(untidy(f"2,1,-3,11,20,30,{tail}\n1,1,5,11,20,30,{tail}\n{ignored}\n"))
    [track], frames = sr.read_tracks(clip, boxes), sr.read_tracklet(clip).frames
    assert (track.person, track.fps, track.footage) == (1, 30, clip.resolve())
    assert np.array_equal(track.frames[0], frames[0, 10:40, 4:24])
    assert np.array_equal(track.frames[1], frames[1, 10:40, :16])
    assert track.frame_numbers.tolist() == [1, 2]
    assert track.boxes.tolist() == [[5, 11, 20, 30], [-3, 11, 20, 30]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("-1,1,1,1,9,9", "line 1: the frame is negative"),
        ("1.5,1,1,1,9,9", "whole number"),
        ("1,-1,1,1,9,9", "no tracker has linked"),
        ("1,1,1,1,9", "5 columns"),
        ("1,1,1,one,9,9", "line 1: the top must be a number, not 'one'"),
        ('1,1,"1,250",1,9,9', "line 1: '1,250' may hold a thousands separator"),
        ("1;1;1;1;9,5;9\n2;1;1.250;1;9;9", "line 2: '1.250' may hold a thousands separator"),
        ("1,1,1,1,9,9,1,1\n1,2,1,1,9,9,1,3", "8 columns"),
        ("1,1,1,1,9,9\n2,1,1,1,9", "line 2"),
        ("1,1,1,1,9,9\n1,1,1,1,9,9", "line 2: this id already"),
        ("1,1,1,1,-9,9", "negative width"),
        ("99,1,1,1,9,9", "ends before that"),
        ("1,1,500,1,9,9", "outside the frames"),
        ("1,1,0.5,0.5,0.1,0.3", "fractions"),
        ("1,1,40,5,55,45", "look like corners"),
        ("Bild,Spur,links,oben,rechts,unten\n1,1,1,1,9,9", "columns="),
        ("video,frame,id,x,y,w,h\na,1,1,1,1,9,9\nb,2,1,1,1,9,9", "2 videos"),
        ("1,1,1,1,9,9,1,0,1\n1,2,1,1,9,9,1,1,1", "classes="),
        ("a title alone", "no boxes"),
    ],
)
def test_bad_box_files(numbered, saved, text, cause):
    with pytest.raises(ValueError, match=r"boxes.txt") as error:
        sr.read_tracks(numbered([1, 2]), saved(text))
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("frame,id,x1,y1,x2,y2", "2,7,5,11,25,41"),
        ("frame,id,x0,y0,x1,y1", "2,7,5,11,25,41"),
        ("# frame id xmin ymin xmax ymax", "2 7 5 11 25 41"),
        ("Track ID,Frame No.,Top,Left,Height,Width", "7,2,11,5,30,20"),
        ("frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z", "2,7,5,11,20,30,1,3,4,0"),
        ("label,frame_idx,tracker_id,x_center,y_center,w,h,score", "person,2,7,15,26,20,30,0"),
        (",id,frame,track_id,x,y,w,h,note", "0,99,2,7,5,11,20,30,"),
    ],
)
def test_headers(clip, saved, header, row):
    [track] = sr.read_tracks(clip, saved(header, row))
    assert (track.person, track.boxes.tolist()) == (7, [[5, 11, 20, 30]])
    assert np.array_equal(track.frames[0], sr.read_tracklet(clip).frames[1, 10:40, 4:24])


def test_arrays_and_data_frames(clip, saved):
    named = pd.DataFrame(rows([1, 2]), columns=["frame", "id", "left", "top", "width", "height"])
    plain, untouched = pd.DataFrame(rows([1, 2])), named.copy()
    [expected] = sr.read_tracks(clip, saved(plain.to_csv(index=False)))
    assert len(expected) == 2
    for boxes in (np.float32(plain), plain, named, named.iloc[::-1, ::-1], named.set_index(["frame", "id"])):
        assert [t.fingerprint() for t in sr.read_tracks(clip, boxes)] == [expected.fingerprint()]
    assert named.equals(untouched)
    [track] = sr.read_tracks(clip, [[40, 5, 55, 45, 7, 1]], columns=["x1", "y1", "x2", "y2", "id", "frame"])
    assert track.boxes.tolist() == [[40, 5, 15, 40]]


@pytest.mark.parametrize("name", ["{:06}.png", "frame_{}.png", "cam2_{:04}_720p.png"])
@pytest.mark.parametrize(
    ("files", "frames", "options", "expected"),
    [
        (range(11, 30), [11, 12], {}, [11, 12]),
        (range(1, 5), [0, 1], {}, [1, 2]),
        (range(5), [0, 1], {}, [0, 1]),
        (range(5), [1, 2], {}, [0, 1]),
        (range(5), [4, 5], {}, [3, 4]),
        (range(5), [2, 3], {"first_frame": 0}, [2, 3]),
        ([1, 2, 3, 9], [2, 3], {}, [2, 3]),
        (range(0, 30, 5), [5, 10, 15], {}, [5, 10, 15]),
        (range(0, 30, 5), [6, 11, 16], {}, [5, 10, 15]),
        (range(1, 16, 5), range(1, 16), {}, [1, 6, 11]),
        (range(1, 16, 5), [1, 2, 3], {"match": "order"}, [1, 6, 11]),
        (range(11, 30), [1, 2], {"first_frame": 1}, [11, 12]),
        (range(11, 13), range(1, 30), {"match": "names"}, [11, 12]),
    ],
)
def test_frames_are_found_by_their_names(numbered, name, files, frames, options, expected):
    assert levels(sr.read_tracks(numbered(files, name), rows(frames), **options)) == [expected]


@pytest.mark.parametrize(
    ("files", "frames", "advice"),
    [
        (range(11, 30), range(1, 15), "000011.png"),
        (range(5), [2, 3], "first_frame=0 or first_frame=1"),
        (range(0, 30, 5), range(4, 25), "first_frame=0 or first_frame=1"),
        (range(1, 16, 5), [1, 2, 3], 'match="order"'),
        ([1, 2, 4], [2, 3], "missing that frame"),
    ],
)
def test_doubtful_numbering_is_refused(numbered, files, frames, advice):
    with pytest.raises(ValueError, match=advice):
        sr.read_tracks(numbered(files), rows(frames))


def test_a_video_whose_boxes_count_from_zero(clip):
    [expected] = sr.read_tracks(clip, rows([2, 3]))
    flagged = rows([0], 2, [0]) + rows([1, 2], 1, [1])
    for [track] in (sr.read_tracks(clip, flagged), sr.read_tracks(clip, rows([1, 2]), first_frame=0)):
        assert track.fingerprint() == expected.fingerprint() and track.frame_numbers.tolist() == [2, 3]


@pytest.mark.parametrize(
    ("seventh", "flags", "kept"),
    [((0, 0), None, 2), ((0.9, 0), None, 2), ((1, 0), None, 1), ((1, 0), False, 2), ((0.9, 0), True, 1)],
)
def test_a_score_of_zero_is_no_flag(clip, seventh, flags, kept):
    boxes = [rows([1], track, [value, -1, -1, -1])[0] for track, value in enumerate(seventh)]
    assert len(sr.read_tracks(clip, boxes, flags=flags)) == kept


def test_cvat_labels(clip, saved):
    boxes = saved("1,1,5,11,20,30,1,1,1.0", "1,2,5,11,20,30,1,2,1.0")
    assert [t.person for t in sr.read_tracks(clip, boxes)] == [1]
    boxes.with_name("labels.txt").write_text("car\nPerson\n")
    assert [t.person for t in sr.read_tracks(clip, boxes)] == [2]
    boxes.with_name("labels.txt").write_text("ball\nplayer\n")
    with pytest.raises(ValueError, match=r"ball, player.*classes="):
        sr.read_tracks(clip, boxes)
    assert [t.person for t in sr.read_tracks(clip, boxes, classes="player")] == [2]


@pytest.mark.parametrize("option", [{"classes": [1]}, {"min_visibility": 0.5}, {"flags": True}])
def test_an_option_without_its_column_is_refused(clip, option):
    with pytest.raises(ValueError, match="no effect"):
        sr.read_tracks(clip, rows([1]), **option)


@pytest.mark.parametrize("stride", [1, 3, 10])
def test_boxes_on_every_nth_frame(numbered, stride):
    frames = [1 + stride * step for step in (0, 1, 2, 4, 5, 9, 10)]
    tracks = sr.read_tracks(numbered(range(1, 102)), rows(frames), fps=30)
    assert levels(tracks) == [frames[:5], frames[5:]] and {t.fps for t in tracks} == {30 / stride}


def test_each_track_has_its_own_stride(clip):
    assert [t.fps for t in sr.read_tracks(clip, rows(range(1, 13)) + rows([1, 4, 7, 10], 2))] == [30, 10]


def test_a_track_past_the_limit_is_divided(numbered, monkeypatch):
    folder = numbered(range(1, 6))
    monkeypatch.setattr(parameters, "MAX_FRAMES", 3)
    assert levels(sr.read_tracks(folder, rows(range(1, 6)))) == [[1, 2, 3], [4, 5]]


def test_ids_shared_between_videos(clip, tmp_path):
    (tmp_path / "tuesday").mkdir()
    videos, boxes = [clip, shutil.copy(clip, tmp_path / "tuesday")], rows([1, 2]) + rows([1, 2], 2)

    def both(first=None, second=None):
        reads = zip(videos, (first, second))
        return [t for video, who in reads for t in sr.read_tracks(video, boxes, camera="door", people=who)]

    check_identities(sr.read_tracks(clip, boxes) + sr.read_tracks(tmp_path / "tuesday/../scene.avi", boxes))
    for tracks in (both(), both("ids"), pickle.loads(pickle.dumps(both()))):
        with pytest.raises(ValueError, match="a track id is not a person"):
            check_identities(tracks)
    check_identities(both("ids", "ids"))
    mapped = both({1: "Ann", 2: "Bo"}, {1: "Bo", 2: None})
    check_identities(mapped)
    assert [t.person for t in mapped] == ["Ann", "Bo", "Bo", None]
    with pytest.raises(ValueError, match="who track 2"):
        both({1: "Ann"})


def test_crops_on_disk_are_the_same_and_leave_no_file(clip, cache, monkeypatch):
    [held] = sr.read_tracks(clip, rows(range(1, 13)))
    monkeypatch.setattr(tracks_module, "MOST_IN_MEMORY", 0)
    [track] = sr.read_tracks(clip, rows(range(1, 13)))
    clip.unlink()
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(sr.Tracklet.fingerprint, [track] * 40)) == {held.fingerprint()}
    copy = pickle.loads(pickle.dumps(track))
    assert np.array_equal(copy.frames, held.frames) and np.array_equal(copy.boxes, held.boxes)
    del track
    assert list((cache / "crops").iterdir()) == []


def test_max_height_shrinks_crops_but_not_boxes(clip):
    [track] = sr.read_tracks(clip, rows([1]), max_height=15)
    assert track.frames.shape == (1, 15, 10, 3) and track.boxes.tolist() == [[5, 11, 20, 30]]
