"""A real JupyterLab, driven in Chromium at 1280×720."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import expect

CONFIG = Path(__file__).parent.parent / "jupyter_lab_config.json"
PATIENCE = 180  # seconds

# Runs in the kernel. It tells the test what Python holds, so that the page can be compared with it.
REPORTER = """
import json as _json, pathlib as _pathlib, threading as _threading, time as _time
def _answer():
    question, answer = (_pathlib.Path({MESSAGES}, part) for part in ("question", "answer"))
    while True:
        if question.exists():
            expression = question.read_text()
            question.unlink()
            try:
                said = _json.dumps(dict(value=eval(expression, globals())))
            except Exception as error:
                said = _json.dumps(dict(error=repr(error)))
            answer.with_suffix(".part").write_text(said)
            answer.with_suffix(".part").rename(answer)
        _time.sleep(0.02)
_threading.Thread(target=_answer, daemon=True).start()
def charts_in(widget):
    from star_reid.explore.charts import Chart
    if isinstance(widget, Chart):
        return [widget.figure]
    children = getattr(widget, "children", ())
    if getattr(widget, "selected_index", None) is not None:
        children = [children[widget.selected_index]]
    return [figure for child in children for figure in charts_in(child)]
"""
# The values that plotly has worked out for drawing, not merely the ones that it was handed.
DRAWN = """(plots) => plots.filter((plot) => plot.offsetParent).map((plot) => (plot._fullData ?? []).map(
  (trace) => Object.fromEntries(["x", "y", "z"].map((axis) => [axis, trace.visible === true && trace[axis] ? Array.from(trace[axis]) : null]))))"""

STOPPED_CLOCK = """{
  const running = Date.now, stopped = running();
  Date.now = () => stopped;
  window.startClock = (ahead = 0) => { Date.now = () => running() + ahead };
}"""


def until(condition, patience=PATIENCE):
    """Wait until `condition` stops failing its assertions. It must only look, and never act."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return condition()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


@contextmanager
def jupyter_lab(folder):
    """The address of a JupyterLab that serves `folder` as `make lab` does."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    private = {
        f"JUPYTER{name}_DIR": str(folder / f".{name}")
        for name in ("_CONFIG", "_RUNTIME", "_DATA", "LAB_WORKSPACES")
    }
    settings = folder / "._CONFIG/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text(
        '{"fetchNews": "false"}'
    )  # or it asks, over the page
    line = [
        sys.executable,
        "-m",
        "jupyterlab",
        f"--config={CONFIG}",
        "--no-browser",
        "--ip=127.0.0.1",
        f"--port={port}",
    ]
    line += ["--IdentityProvider.token=test", "--LabApp.expose_app_in_browser=True"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        line.append("--allow-root")
    environment = os.environ | private | dict(STAR_REID_CACHE=str(folder / ".cache"))
    with subprocess.Popen(line, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as server:
        try:
            while not list(folder.glob("._RUNTIME/jpserver-*-open.html")):
                assert server.poll() is None
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


class Notebook:
    """A notebook of `cells`, open in a page of its own and run from top to bottom."""

    def __init__(self, browser, address, folder, name, cells, slowdown=1):
        self.name, self.errors = name, []
        # Not in `folder` itself, which the file browser lists. If a file vanishes during a listing, the
        # server answers 404, and a "Directory not found" dialog then takes every key press.
        self.messages = folder / ".messages" / name
        self.messages.mkdir(parents=True, exist_ok=True)
        sources = [REPORTER.replace("{MESSAGES}", repr(str(self.messages))), *cells]
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
        notebook.metadata.kernelspec = dict(name="python3", display_name="Python 3")
        notebook.cells[0].metadata.jupyter = dict(source_hidden=True)
        nbformat.write(notebook, folder / f"{name}.ipynb")
        self.page = browser.new_page(viewport=dict(width=1280, height=720))
        self.page.set_default_timeout(1000 * PATIENCE)
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        expect.set_options(timeout=1000 * PATIENCE)
        self.page.goto(f"{address}/lab/workspaces/{name}/tree/{name}.ipynb?token=test")
        expect(self.page.get_by_text("| Idle")).to_be_visible()
        self.throttle(slowdown)
        self.command("notebook:run-all-cells")

    def command(self, name, **arguments):
        self.page.evaluate(
            "([name, args]) => { window.jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def throttle(self, slowdown):
        self.page.context.new_cdp_session(self.page).send(
            "Emulation.setCPUThrottlingRate", dict(rate=slowdown)
        )

    def python(self, expression):
        """The value of `expression` in the kernel, through JSON."""
        question, answer = self.messages / "question", self.messages / "answer"
        question.with_suffix(".asking").write_text(expression)
        question.with_suffix(".asking").rename(question)
        deadline = time.monotonic() + PATIENCE
        while not answer.exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        said = json.loads(answer.read_text())
        answer.unlink()
        assert "error" not in said, said["error"]
        return said["value"]

    def wait_for(self, name):
        """Wait until the cell that defines `name` has run."""

        def is_defined():
            assert self.python(f"{name!r} in globals()")

        until(is_defined)

    def output(self, cell):
        """The output of one of `cells`, scrolled into view."""
        self.page.wait_for_function("window.jupyterapp?.shell.currentWidget?.content?.widgets?.length > 1")
        self.page.evaluate(
            "(i) => window.jupyterapp.shell.currentWidget.content.scrollToItem(i, 'end')", cell + 1
        )
        return self.page.locator(f'.jp-Cell[data-windowed-list-index="{cell + 1}"] .jp-OutputArea').first

    def charts_agree(self, cell, widget):
        """Wait until the charts in a cell's output hold what those of the Python `widget` hold, and return that."""

        def compare():
            figures = self.python(f"charts_in({widget})")
            held = [
                [{axis: trace.get(axis) or None for axis in "xyz"} for trace in figure["data"]]
                for figure in figures
            ]
            assert held and self.output(cell).locator(".js-plotly-plot").evaluate_all(DRAWN) == held
            return held

        return until(compare)

    def control(self, cell, label):
        labelled = self.page.locator("label").get_by_text(label, exact=True)
        return self.output(cell).locator(".widget-inline-hbox", has=labelled).locator("visible=true").first

    def slide(self, cell, label, steps):
        """Move a slider by `steps`, with the keyboard."""
        for _ in range(abs(steps)):
            self.control(cell, label).locator(".noUi-handle").press(
                "ArrowRight" if steps > 0 else "ArrowLeft"
            )

    def choose(self, cell, label, option):
        self.control(cell, label).locator("select").select_option(label=option)

    def fits(self, cell):
        """Whether nothing in a cell's output is cut off at the side, and all of it fits on the screen."""
        return self.output(cell).evaluate(
            """(output) => {
              const edge = output.getBoundingClientRect().right + 1;
              const parts = [...output.querySelectorAll(".jupyter-widgets, .widget-html-content, table, img, .js-plotly-plot")];
              const cut = parts.filter((part) => part.offsetParent && (part.getBoundingClientRect().right > edge
                || (part.scrollWidth > part.clientWidth + 2 && getComputedStyle(part).overflowX != "visible")));
              return !cut.length && output.offsetHeight <= output.closest(".jp-WindowedPanel-outer").clientHeight;
            }"""
        )

    def save_and_reload(self):
        """Reload the page with its clock stopped. `window.startClock()` starts it again."""
        self.page.evaluate("window.jupyterapp.commands.execute('docmanager:save')")
        self.page.add_init_script(STOPPED_CLOCK)
        self.page.reload()

    def reload(self, cells=(1,)):
        """Reload the page once, and wait for the widgets of these cells.

        The clock stands still meanwhile, which keeps out a race in ipywidgets: see test_browser_reload.py.
        """
        self.save_and_reload()
        for cell in cells:
            expect(self.output(cell).locator(".star-reid")).to_be_attached()
        self.page.evaluate("window.startClock()")

    def close(self):
        self.page.evaluate(
            "window.jupyterapp.serviceManager.sessions.stopIfNeeded(`" + self.name + ".ipynb`)"
        )
        self.page.close()
