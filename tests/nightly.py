"""Recordings of three walkers each, and the commands that a nightly job runs on them."""

import json
import multiprocessing
import os
import signal
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

import av
import numpy as np
import pandas as pd
from click.testing import CliRunner
from PIL import Image

import star_reid as sr
from star_reid.cli import main
from star_reid.data.scenes import scene
from star_reid.search.database import Tables

FPS = 5
PART = 38  # frames, in which the first two walkers have come in and are still in view


def run(*words, fails=False, input=None):
    result = CliRunner().invoke(main, list(map(str, words)), input, catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result


def found(*words):
    return json.loads(run("search", *words, "--top", 100, "--json").stdout)


@dataclass(frozen=True)
class Street:
    """A `video` with its true `boxes`. The walkers have the ids 1, 2 and 3, in the order in which they come."""

    video: Path
    boxes: pd.DataFrame

    def record(self, path, frames=None, **tags):
        """Write the first `frames` as a recorder would have, with their boxes in a file beside them."""
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with av.open(self.video) as source, av.open(path, "w") as out:
            out.metadata.update(tags)
            stream = out.add_stream_from_template(source.streams.video[0])
            for packet in islice((p for p in source.demux() if p.size), frames and frames + 2):
                packet.stream = stream
                out.mux(packet)
        self.boxes[self.boxes.frame <= (frames or np.inf)].to_csv(path.with_suffix(".csv"), index=False)
        return path


def make_streets(folder):
    """Five streets, and beside them `a.model`, which is quick, and `who.png`."""
    streets = []
    for n in (0, 1, 2, 3, 5):  # in street 4, background subtraction cuts a walker into three tracks
        boxes = scene(folder / f"{n}.mp4", people=3, camera=n + 1, seed=n, fps=FPS, spacing=4)
        order = boxes.groupby("id").frame.min().rank().astype(int)
        streets.append(Street(folder / f"{n}.mp4", boxes.assign(id=boxes.id.map(order))))
    walkers = sr.load_dataset("walkers", n_people=8, n_frames=1)
    sr.TAPR(n_segments=1, masks="none").fit(walkers).save(folder / "a.model")
    Image.fromarray(walkers[0].frames[0]).save(folder / "who.png")
    return streets


def walker_in(entry):
    """Who a track of a street is, by when it starts."""
    return 1 + round((entry.frame_numbers[0] - 5) / (4 * FPS))


def index(*words, how="boxes", out="g", fails=False):
    """Index the videos among `words` by their true boxes or by background subtraction, and give what was said."""
    videos = [Path(word) for word in words if Path(str(word)).suffix in (".mp4", ".ts", ".mkv")]
    cut = [part for video in videos for part in ("--boxes", video.with_suffix(".csv"))]
    cut = {"boxes": cut, "background": ["--detector", "background"], None: []}[how]
    return run("index", *words, *cut, "--model", os.environ["QUICK_MODEL"], "--out", out, fails=fails).stderr


def seen(path="g"):
    """The person of each walker, by the name of the video; "-" if that was overwritten."""
    people = {}
    for entry in sr.load_gallery(path):
        key = Path(entry.source or "-").name, walker_in(entry)
        assert key not in people, f"{key} is there twice"
        people[key] = entry.person
    return people


def killed(work, statements, how=signal.SIGKILL):
    """Run `work` in a process that is killed after that many `statements` of a write, or else just before its commit."""

    def child():
        query, counted = Tables.query, count()

        def counting(tables, statement, *values):
            if tables.path and tables.connection.in_transaction and tables.connection.total_changes:
                query(tables, "PRAGMA cache_size = 1")  # so that the half-made change reaches the file
                if next(counted) >= statements or statement == "COMMIT":
                    os.kill(os.getpid(), how)
            return query(tables, statement, *values)

        Tables.query = counting
        work()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    return process.exitcode
