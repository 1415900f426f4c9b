"""Our work holds BLAS and OpenCV to one thread, and then gives the user's settings back."""

import subprocess
import sys

# In a process of its own, because the labs of other tests may still be working in this one.
OVERLAPPING = """
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import permutations

import cv2, scipy.linalg
from threadpoolctl import threadpool_info, threadpool_limits
from star_reid.kernels.compiling import one_thread

def counts():
    return {cv2.getNumThreads(), *(p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas")}

with ThreadPoolExecutor(1) as user:
    user.submit(threadpool_limits, 3).result()
cv2.setNumThreads(3)
threads, jobs = [ThreadPoolExecutor(1) for _ in range(3)], [ExitStack() for _ in range(3)]
for ending in permutations(range(3)):
    for thread, job in zip(threads, jobs):
        thread.submit(job.enter_context, one_thread()).result()
    for i in ending:
        assert counts() == {1}, (ending, i)
        threads[i].submit(jobs[i].close).result()
    assert counts() == {3}, ending
with threadpool_limits(2):
    assert counts() == {2, 3}
"""


def test_jobs_that_overlap_may_end_in_any_order():
    done = subprocess.run([sys.executable, "-c", OVERLAPPING], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
