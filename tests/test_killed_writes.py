"""A write that is stopped leaves nothing for long, and tidying up never harms a write that is under way."""

import errno
import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import filelock
import pytest
from click.testing import CliRunner

import star_reid as sr
from star_reid import cli
from star_reid.search.checkpoints import clear_cache
from star_reid.util.writing import atomic, replacing, sweep_partials, write_text

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

# When all is written but nothing is renamed yet, this says so, and waits until its standard input is closed.
PAUSING = """
import os, signal, sys, star_reid as sr
from pathlib import Path
from star_reid.cli import main
from star_reid.util.writing import write_text

signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests themselves may run under nohup
replace = os.replace
def pause(source, target):
    if ".star_reid-" in str(source):
        print("paused", flush=True)
        sys.stdin.read()
    replace(source, target)
os.replace = pause
walkers = sr.load_dataset("walkers", n_people=2, n_frames=2)
"""
PAGE = "write_text(Path('page.html'), 'portraits')"
COMMAND = f"main.command('write')(lambda: {PAGE}); main(['write'])"
TRAIN = "main('train folder ../my_footage --method tapr --set n_segments=1 --no-cache --out a.model'.split())"


@contextmanager
def paused(code):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", PAUSING + code], text=True, **pipes) as writer:
        assert writer.stdout.readline() == "paused\n", writer.stderr.read()
        yield writer


def stop(writer, how):
    writer.send_signal(how)
    assert "Traceback" not in writer.communicate()[1]
    return writer.returncode


def names(folder="."):
    return sorted(os.listdir(folder))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")


def test_the_next_write_deletes_what_a_killed_one_left_but_not_before():
    Path("page.html").write_text("old")
    with paused(PAGE) as writer:
        write_text(Path("other.html"), "")
        [partial] = Path().glob(".*.partial")
        assert stop(writer, signal.SIGKILL) == -signal.SIGKILL and partial.read_text() == "portraits"
    write_text(Path("other.html"), "")
    assert names() == ["other.html", "page.html"] and Path("page.html").read_text() == "old"


@pytest.mark.parametrize("code", [PAGE, "sr.write_dataset(walkers, 'people.csv')"])
def test_another_process_finishes_its_write_after_a_sweep(code):
    with paused(code) as writer:
        before = set(Path().rglob("*"))
        sweep_partials(Path())
        assert before and set(Path().rglob("*")) == before
        writer.communicate()
    assert writer.returncode == 0 and names() in (["page.html"], ["people.csv", "people_files"])


@pytest.mark.parametrize("durable", [True, False])
def test_this_process_finishes_its_write_after_a_sweep(durable):
    with atomic(Path("a"), durable) as file, ThreadPoolExecutor(1) as other_thread:
        file.write(b"whole")
        sweep_partials(Path())
        other_thread.submit(sweep_partials, Path()).result()
    assert names() == ["a"] and Path("a").read_bytes() == b"whole"


def test_a_sweep_just_before_the_lock_is_taken(monkeypatch):
    touch = Path.touch

    def touch_and_sweep(path, *arguments, **options):
        touch(path, *arguments, **options)
        monkeypatch.setattr(Path, "touch", touch)
        sweep_partials(path.parent)
        assert not path.exists()

    monkeypatch.setattr(Path, "touch", touch_and_sweep)
    write_text(Path("a"), "whole")
    assert names() == ["a"] and Path("a").read_text() == "whole"


def test_many_writers_in_one_folder():
    with ThreadPoolExecutor(4) as writers:
        list(writers.map(lambda n: write_text(Path(f"{n:03}"), str(n)), range(200)))
    assert [Path(name).read_text() for name in names()] == list(map(str, range(200)))


def test_a_sweep_takes_what_earlier_releases_left_and_nothing_else():
    ours = [
        f".star_reid-{'a' * 32}.partial",
        f".star_reid-{'b' * 32}.lock",
        ".star_reid-k3_x9q0z/people_files/frames/00001/00001.png",
    ]
    theirs = [".partial", ".star_reid-notes.partial", ".star_reid-settings/mine", "film.mp4.partial"]
    for path in map(Path, ours + theirs):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("something")
    sweep_partials(Path())
    sweep_partials(Path("no such folder"))
    assert names() == [Path(name).parts[0] for name in theirs]


def test_a_file_system_with_no_locks(monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    with atomic(Path("a")) as file:
        file.write(b"whole")
        sweep_partials(Path())
    assert names() == ["a"] and Path("a").read_bytes() == b"whole"


def test_sqlite_can_fill_a_partial():
    Path("a.db").write_text("old")
    with replacing(Path("a.db"), private=True) as partial, closing(sqlite3.connect(partial)) as database:
        assert (partial.stat().st_size, partial.stat().st_mode & 0o777) == (0, 0o600)
        database.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE; CREATE TABLE t AS SELECT 7;")
        sweep_partials(Path())
        database.commit()
    with closing(sqlite3.connect("a.db")) as database:
        assert database.execute("SELECT * FROM t").fetchall() == [(7,)] and names() == ["a.db"]


def test_a_pipe_is_never_replaced():
    os.mkfifo("pipe")
    with pytest.raises(FileExistsError, match="not an ordinary file"), replacing(Path("pipe")):
        pass
    assert Path("pipe").is_fifo() and names() == ["pipe"]


@pytest.mark.parametrize("name", ["people", "people.csv"])
def test_a_killed_export_can_be_repeated_and_leaves_no_pictures(name):
    with paused(f"sr.write_dataset(walkers, {name!r})") as writer:
        stop(writer, signal.SIGKILL)
    assert len(list(Path().rglob("frames/*/*.png"))) == 8
    sr.write_dataset([sr.load_dataset("walkers", n_people=2, n_frames=1)[0]], name)
    assert len(list(Path().rglob("frames/*/*.png"))) == 1 and not list(Path().rglob(".*"))


def test_clearing_the_cache_takes_what_killed_jobs_left(cache):
    bench = "from star_reid.evidence.scale import _market\nwith _market(None, 0.004) as m: write_text(m[0] / 'x', '')"
    with paused("sr.TAPR(n_segments=1).describe(walkers)") as job, paused(bench) as benchmark:
        assert clear_cache() == len(names(cache / "descriptors")) == 1 and list(cache.rglob("*.jpg"))
        stop(job, signal.SIGKILL), stop(benchmark, signal.SIGKILL)
    assert clear_cache() == 0 and names(cache / "descriptors") == names(cache / "crops") == []


@pytest.mark.parametrize("how, code", [("SIGTERM", TRAIN), ("SIGHUP", COMMAND)], ids=["SIGTERM", "SIGHUP"])
def test_a_stopped_command_tidies_up(footage, how, code):
    footage.rename(footage.with_name("my_footage"))
    with paused(code) as writer:
        assert len(list(Path().glob(".*.partial"))) == 1
        assert stop(writer, signal.Signals[how]) == 128 + signal.Signals[how]
    assert names() == []


def test_a_second_signal_does_not_stop_the_tidying():
    again = "unlink = os.unlink; os.unlink = lambda *a, **k: signal.raise_signal(signal.SIGHUP) or unlink(*a, **k)\n"
    with paused(again + COMMAND) as writer:
        assert stop(writer, signal.SIGTERM) == 143
    assert names() == []


def test_a_command_under_nohup_goes_on():
    with paused("signal.signal(signal.SIGHUP, signal.SIG_IGN)\n" + COMMAND) as writer:
        assert stop(writer, signal.SIGHUP) == 0
    assert names() == ["page.html"]


@pytest.mark.parametrize("handler", [signal.SIG_DFL, print], ids=["default", "its own"])
@pytest.mark.parametrize("line, status", [("cache", 0), ("demo --out page.png", 1)])
def test_a_calling_program_keeps_its_handler(handler, line, status):
    before = signal.signal(signal.SIGTERM, handler)
    try:
        assert CliRunner().invoke(cli.main, line).exit_code == status
        assert signal.getsignal(signal.SIGTERM) == handler
    finally:
        signal.signal(signal.SIGTERM, before)


def test_the_command_runs_in_another_thread():
    with ThreadPoolExecutor(1) as thread:
        assert ": 0 descriptors" in thread.submit(CliRunner().invoke, cli.main, "cache").result().stdout
