"""Processes that start with the large libraries imported, which saves each notebook two seconds."""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

# Neither star_reid nor nbdev: a test chooses where the one comes from, and whether the other exists.
LIBRARIES = """av cv2 IPython ipywidgets matplotlib.figure numba pandas scipy.signal scipy.stats
skimage.segmentation sklearn.metrics sklearn.svm""".split()  # noqa: SIM905

if "forkserver" in multiprocessing.get_all_start_methods():
    _context = multiprocessing.get_context("forkserver")
    _context.set_forkserver_preload(LIBRARIES)
else:
    _context = multiprocessing.get_context("spawn")


def _run(script, arguments, folder, environment, log):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    tempfile.tempdir = None  # so that TMPDIR is read again
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.argv = [script, *arguments]
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    runpy.run_path(script, run_name="__main__")


def run_script(script, *arguments, cwd, **variables):
    """Run a Python `script` in a process of its own, with more environment `variables`. Gives what it printed."""
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch) / "log"
        environment = os.environ | dict(TMPDIR=scratch) | {k: str(v) for k, v in variables.items()}
        job = str(script), list(map(str, arguments)), cwd, environment, log
        process = _context.Process(target=_run, args=job)
        process.start()
        try:
            process.join()
        finally:  # the test may have run out of time
            process.kill()
        said = log.read_text("utf-8", "replace")
    assert process.exitcode == 0, said
    return said
