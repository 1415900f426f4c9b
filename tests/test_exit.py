"""A process that opened a lab ends by itself, with no error, and without finishing the lab's work."""

import subprocess
import sys

import pytest
from jupyter_client.manager import start_new_kernel

PATIENCE = 120  # seconds, after which a process counts as hung

# Both labs are open when this code ends. The pooling holds the first in the middle of describing 200 tracklets.
OPEN_LABS = """
import threading, time, star_reid as sr
from star_reid.data.scenes import scene
from star_reid.explore import lab, search_lab

crowd = sr.load_dataset("walkers", n_people=100, n_frames=1)
gallery = sr.Gallery(sr.Fusion(descriptors=["lomo"], masks="none", max_frames=1).fit(crowd[:6]))
searching = search_lab(gallery.add(sr.read_tracks("street.mp4", scene("street.mp4", people=2, fps=2)))).mark(1)

started = threading.Event()
def slow_pooling(counts):
    with open("described", "a") as tally:
        tally.write(".")
    started.set()
    time.sleep(0.2)
    return counts[0]
bench = lab(crowd, sr.TAPR(n_segments=1, pooling=slow_pooling, n_jobs=2))
started.wait()
"""
IN_A_CHILD = """
import multiprocessing
child = multiprocessing.get_context({method!r}).Process(target=exec, args=[{code!r}, dict(__name__="child")])
child.start()
child.join({patience})
child.kill()
assert child.exitcode == 0, child.exitcode
"""


def stopped_early(folder):
    return 0 < len((folder / "described").read_text()) < 50


@pytest.mark.parametrize("method", [None, "spawn", "fork"], ids=["script", "spawned child", "forked child"])
def test_a_script_ends(method, tmp_path):
    if method == "fork" and sys.platform != "linux":
        pytest.skip("forking is safe only on Linux")
    code = IN_A_CHILD.format(method=method, code=OPEN_LABS, patience=PATIENCE) if method else OPEN_LABS
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=2 * PATIENCE
    )
    assert (done.returncode, done.stderr) == (0, "") and stopped_early(tmp_path)


def test_a_kernel_shuts_down(tmp_path):
    manager, client = start_new_kernel(cwd=tmp_path)
    process = manager.provisioner.process
    try:
        assert client.execute_interactive(OPEN_LABS, timeout=PATIENCE)["content"]["status"] == "ok"
        client.shutdown()  # only asks, where the manager would go on to kill it
        assert process.wait(PATIENCE) == 0 and stopped_early(tmp_path)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
