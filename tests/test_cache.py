"""Nothing that happens to the cache, or to a worker, changes a result."""

import errno
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import numpy as np
import pytest
from click.testing import CliRunner
from joblib import parallel_config

import star_reid as sr
from star_reid.cli import main
from star_reid.pipeline import cache as caching
from star_reid.search.checkpoints import checkpoints, clear_cache

DATA = sr.load_dataset("walkers", n_people=3, n_frames=2)
TRUTH = sr.STAR(cache=False).describe(DATA)


def stored(cache):
    return {p: p.stat().st_ino for p in cache.glob("descriptors/[!.]*")}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_entries_are_reused_and_keyed(cache, monkeypatch):
    sr.STAR(cache=False).describe(DATA)
    assert not any(cache.iterdir())
    sr.STAR().describe(DATA)
    before = stored(cache)
    assert np.array_equal(sr.STAR(matcher="svm", n_jobs=1).describe(DATA), TRUTH) and stored(cache) == before
    sr.STAR(pooling="max").describe(DATA)
    monkeypatch.setattr(caching, "code_version", partial(str, "edited"))
    sr.STAR().describe(DATA)
    assert len(stored(cache)) == 3 * len(DATA)


def test_an_edit_in_any_folder_of_the_package_changes_the_keys(tmp_path):
    package = shutil.copytree(
        sr.__path__[0], tmp_path / "star_reid", ignore=shutil.ignore_patterns("__pycache__")
    )
    script = "from star_reid.util.caching import code_version; print(code_version())"

    def version():
        return subprocess.run(
            [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True
        ).stdout

    versions = [version()]
    assert version() == versions[0]
    for edited in [*package.glob("**/__init__.py"), *package.glob("weights/*.npz")]:
        edited.write_bytes(edited.read_bytes() + b"\n")
        versions.append(version())
    assert len(set(versions)) == len(versions) > 15


def test_an_edited_file_is_described_again(footage):
    data = sr.load_dataset("folder", footage)
    before, victim = sr.TAPR().describe(data), footage / "p0" / "cam 1" / "1.png"
    times = victim.stat()
    victim.write_bytes((footage / "p1" / "cam 1" / "1.png").read_bytes())
    os.utime(victim, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert list((sr.TAPR().describe(data) != before).any(1)) == [True] + [False] * 11


def test_damaged_entries(cache):
    sr.STAR().describe(DATA)
    empty, cut, flipped, swapped, intact, _ = stored(cache)
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:1000])
    flipped.write_bytes(bytes(b ^ (i == 40_000) for i, b in enumerate(flipped.read_bytes())))
    swapped.write_bytes(intact.read_bytes())
    assert np.array_equal(sr.STAR().describe(DATA), TRUTH)


def test_a_full_disk(cache, monkeypatch):
    def full(file, array, **options):
        file.write(b"half an entry")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.warns(UserWarning, match="No space"):
        assert np.array_equal(sr.STAR().describe(DATA), TRUTH)
    assert not any((cache / "descriptors").iterdir())


def test_an_unusable_folder(tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("STAR_REID_CACHE", str(tmp_path / "a file"))
    with pytest.warns(UserWarning, match="not being cached"):
        assert np.array_equal(sr.STAR().describe(DATA), TRUTH)


def test_the_cap_and_the_command(cache, monkeypatch, command):
    monkeypatch.setenv("STAR_REID_CACHE_GB", "0.0003")
    assert np.array_equal(sr.STAR().describe(DATA), TRUTH)
    assert 0 < sum(p.stat().st_size for p in stored(cache)) <= 300_000
    with caching.job([next(iter(stored(cache))).name]):
        assert ": 1 descriptors" in command("cache", "--clear")
    assert ": 0 descriptors" in command("cache", "--clear")


def test_a_killed_run_resumes_and_two_runs_agree(cache, program, command):
    line = [program, "benchmark", "walkers", "--method", "cdpm", "--trials", "1", "--json"]
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as doomed:
        wait_for(lambda: len(stored(cache)) >= 10)
        doomed.kill()
    saved = stored(cache)
    assert len(saved) < 96
    runs = [subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) for _ in range(2)]
    first, second = (json.loads(run.communicate()[0]) for run in runs)
    assert first == second == json.loads(command(*line[1:], "--no-cache"))
    assert saved.items() <= stored(cache).items()  # the same files, not written again


def test_dask_with_a_worker_killed(cluster, cache):
    data = [sr.Tracklet(t.frames) for t in sr.load_dataset("walkers", n_people=15, n_frames=40)]
    pids = list(cluster.run(os.getpid).values())

    def kill_one():
        wait_for(lambda: len(stored(cache)) >= 3)
        done.append(len(stored(cache)))
        os.kill(pids[0], signal.SIGKILL)

    done, killer = [], threading.Thread(target=kill_one)
    killer.start()
    with parallel_config(backend="dask"):
        remote = sr.STAR().describe(data)
    killer.join()
    assert done[0] < len(data) and np.array_equal(remote, sr.STAR(cache=False).describe(data))


def test_the_command_on_dask(cluster, footage, command):
    line = "benchmark", "folder", footage, "--no-cache", "--json"
    assert command(*line, "--scheduler", cluster.scheduler.address) == command(*line)
    assert sum(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 12


def test_the_command_shows_and_clears_detections(cache, command, tmp_path, write_frames):
    def interrupted(frame):
        if frame.any():
            raise KeyboardInterrupt
        return [[1, 1, 4, 9]]

    frames = write_frames(tmp_path / "frames", [np.full((20, 20, 3), n, np.uint8) for n in (0, 0, 1)])
    with pytest.raises(KeyboardInterrupt):
        sr.find_tracks(frames, interrupted)
    sr.STAR().describe(DATA)
    next(iter(stored(cache))).write_bytes(b"")  # as a power cut may leave it
    kept = {cache / "detections" / "mine.jsonl", cache / "data" / "ward" / "1.png"}
    for path in kept:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("not to be cleared")

    def counts(*options):
        return re.findall(r": (\d+ \w+),", command("cache", *options))

    assert counts() == ["6 descriptors", "1 checkpoints"]
    assert counts("--clear") == ["0 descriptors", "0 checkpoints"]
    assert {path for path in cache.rglob("*") if path.is_file() and path.parent.name != "jobs"} == kept


def test_clearing_says_what_a_running_job_keeps(cache):
    sr.STAR().describe(DATA)
    with caching.job([path.name for path in stored(cache)][:2]):
        assert clear_cache() == len(stored(cache)) == 2
        assert "A running job needs 2 of the files" in CliRunner().invoke(main, "cache --clear").stderr
    assert clear_cache() == len(stored(cache)) == 0


def test_a_detection_that_is_running_survives_a_clearing(tmp_path, write_frames):
    def clearing(frame):
        assert clear_cache() == 0 and not checkpoints()
        return [[1, 1, 4, 9]]

    frames = write_frames(tmp_path / "frames", np.zeros((8, 20, 20, 3), np.uint8))
    assert [len(track) for track in sr.find_tracks(frames, clearing)] == [8] and not checkpoints()
