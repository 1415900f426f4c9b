"""The lab in the real JupyterLab, driven in Chromium."""

import os
import shutil
import socket
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

CELL = """import star_reid as sr
from star_reid.explore import lab
lab(sr.load_dataset("walkers", n_people=20))"""


@pytest.fixture
def chromium():
    found = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not found and not os.environ.get("CI"):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def jupyter(tmp_path, repo):
    """The address of a notebook that holds a lab, served as `make lab` serves it."""
    kernel = dict(kernelspec=dict(name="python3", display_name="Python 3"))
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)], metadata=kernel),
        tmp_path / "try.ipynb",
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    private = {
        f"JUPYTER{name}_DIR": str(tmp_path / name)
        for name in ("_CONFIG", "_RUNTIME", "_DATA", "LAB_WORKSPACES")
    }
    line = [
        sys.executable,
        "-m",
        "jupyterlab",
        f"--config={repo / 'jupyter_lab_config.json'}",
        "--no-browser",
        "--ip=127.0.0.1",
        f"--port={port}",
        "--IdentityProvider.token=test",
    ]
    line += ["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    with subprocess.Popen(line, cwd=tmp_path, env=os.environ | private, stderr=subprocess.DEVNULL) as server:
        try:
            while not list(tmp_path.glob("_RUNTIME/jpserver-*-open.html")):
                assert server.poll() is None
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/lab/tree/try.ipynb?token=test"
        finally:
            server.terminate()


def test_moving_sliders_redraws_the_lab(chromium, jupyter):
    page, errors = chromium.new_page(viewport=dict(width=1500, height=1100)), []
    page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
    page.on("pageerror", lambda error: errors.append(str(error)))
    expect.set_options(timeout=180_000)
    page.goto(jupyter)
    expect(page.get_by_text("| Idle")).to_be_visible()
    page.locator(".jp-Cell .cm-content").first.click()
    page.keyboard.press("Control+Enter")
    curve = page.locator(".js-plotly-plot .scatterlayer .js-line").first

    for label, keys, call in (
        ("M", ["ArrowLeft"] * 4, "n_segments=2)"),
        ("λ", ["ArrowRight"] * 19, "lam=18, n_segments=2)"),
    ):
        expect(curve).to_be_attached()
        matches = page.locator(".jupyter-widgets img").first.locator("../..")
        before, shown = curve.get_attribute("d"), matches.inner_text()
        handle = page.locator(".widget-slider", has=page.get_by_text(label, exact=True)).locator(
            ".noUi-handle"
        )
        for key in keys:
            handle.press(key)
        expect(page.get_by_text(f"sr.benchmark(sr.STAR({call}, data)")).to_be_visible()
        expect(curve).not_to_have_attribute("d", before)
        assert matches.inner_text() != shown
    assert errors == []
