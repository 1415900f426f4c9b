"""The stage widgets: every control does something, and a real browser shows what Python drew."""

import ipywidgets as w
import pytest
from browser import until

from star_reid import explore
from star_reid.data.tracklets import Tracklet
from star_reid.data.walkers import walker, walkers
from star_reid.explore.charts import Chart
from star_reid.vision.networks import installed

# For each widget, a slider and how many steps to move it in the browser.
OF_TRACKLETS = {
    "walker_explorer": ("clutter", 2),
    "superpixel_explorer": ("count", 3),
    "strip_explorer": ("strip", 3),
    "tracking_explorer": ("frame", 3),
    "cycle_explorer": ("λ", 3),
    "pooling_explorer": ("M", -2),
    "retinex_explorer": ("strength α", 3),
    "texture_explorer": ("noise", 3),
    "gog_explorer": ("column", 2),
}
OF_DATA = {
    "xqda_explorer": ("regulariser", 2),
    "svm_explorer": ("C", 1),
    "ranking_explorer": ("query", 2),
    "reranking_explorer": ("k1", 2),
    "pattern_explorer": ("threshold", 3),
    "fusion_explorer": ("band 1", 3),
}
OF_NOTHING = {
    "protocol_explorer": ("trial", 2),
    "score_explorer": ("Cy 1–Cy 2", -2),
    "interval_explorer": ("repeats", 2),
    "pairs_explorer": ("pure groups", 2),
    "likely_explorer": ("entries", 1),
    "linking_explorer": ("doubt δ", 2),
}
OF_A_NETWORK = {"token_explorer": ("layer", 3)}
if installed():
    OF_TRACKLETS |= OF_A_NETWORK
MOVES = OF_TRACKLETS | OF_DATA | OF_NOTHING


def drawing(widget):
    assert not widget.error
    return [view.figure if isinstance(view, Chart) else view.value for view in widget.views.values()]


def other_values(control):
    """Its options, or the two ends and the middle of its range, without its present value."""
    if isinstance(control, w.Checkbox):
        return [not control.value]
    if isinstance(control, w.IntSlider | w.FloatSlider):
        values = [control.min, control.max, type(control.min)((control.min + control.max) / 2)]
    else:
        values = control.options
    return [value for value in values if value != control.value]


def check_controls(widget):
    """Each control changes the drawing, or is greyed out with its reason. No value is an error."""
    opening = {name: control.value for name, control in widget.controls.items()}
    first = drawing(widget)
    for name, control in widget.controls.items():
        if control.disabled:
            assert f"<b>{control.description}</b>: " in widget.reasons.value
            continue
        changed = []
        for value in other_values(control):
            changed.append(drawing(widget.set(**{name: value})) != first)
            for each, was in opening.items():  # one at a time, as a move may narrow another's range
                widget.controls[each].value = was
            assert drawing(widget) == first
        assert any(changed), name


def test_no_stage_widget_is_left_out():
    assert set(MOVES | OF_A_NETWORK) == {name for name in dir(explore) if name.endswith("_explorer")}


@pytest.mark.parametrize("name", MOVES)
def test_every_control_does_something_where_the_widget_opens(name):
    check_controls(getattr(explore, name)())


@pytest.mark.parametrize("length", [1, 2, 7])
@pytest.mark.parametrize("name", OF_TRACKLETS)
def test_short_tracklets(name, length):
    check_controls(getattr(explore, name)(Tracklet(walker(3).frames[:length])))


@pytest.mark.parametrize("people", [4, 7])
@pytest.mark.parametrize("name", OF_DATA)
def test_tiny_data_sets(name, people):
    check_controls(getattr(explore, name)(walkers(people, n_frames=1)))


# The rest share notebooks of a few widgets, with a cell for each after this first one.
SETUP = """
import hashlib, ipywidgets
from star_reid import explore
def pictures_in(widget):
    return [hashlib.sha256(view.value).hexdigest() for view in widget.views.values() if isinstance(view, ipywidgets.Image)]
"""
NOTEBOOKS = [list(MOVES)[start::4] for start in range(4)]
CELLS = {name: cell for names in NOTEBOOKS for cell, name in enumerate(names, 1)}
WITHOUT_CHARTS = {"walker_explorer", "superpixel_explorer", "ranking_explorer"}
PICTURES = """(images) => Promise.all(images.map(async (image) => {
  try { await image.decode() } catch { return "not drawn" }
  const digest = await crypto.subtle.digest("SHA-256", await (await fetch(image.src)).arrayBuffer());
  return Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, "0")).join("");
}).map((hash) => hash.catch(() => "replaced")))"""


@pytest.fixture
def stages(notebook, names):
    opened = notebook(names[0], [SETUP, *(f"{name} = explore.{name}()\n{name}" for name in names)])
    opened.wait_for(names[-1])
    yield opened
    opened.close()


def shown(stages, name):
    """Wait until the page shows the charts, pictures and words that Python's widget holds, and return them."""
    cell = CELLS[name]

    def compare():
        output, pictures = stages.output(cell), stages.python(f"pictures_in({name})")
        assert output.locator(".star-reid").count() == 1
        assert output.locator("img.widget-image").evaluate_all(PICTURES) == pictures
        html = stages.python(
            f"[view.value for view in {name}.views.values() if isinstance(view, ipywidgets.HTML)]"
        )
        words = stages.page.evaluate(
            "(all) => all.map((html) => new DOMParser().parseFromString(html, 'text/html').body.textContent)",
            html,
        )
        assert all(text in output.text_content() for text in words)
        return pictures, words

    return until(compare), name in WITHOUT_CHARTS or stages.charts_agree(cell, name)


def move(stages, name, direction):
    """Move a slider in the browser, and wait until the page has followed."""
    label, steps = MOVES[name]
    before = shown(stages, name)
    stages.slide(CELLS[name], label, direction * steps)

    def has_followed():
        assert shown(stages, name) != before, (name, stages.python(f"{name}.error"))

    until(has_followed)


@pytest.mark.parametrize("names", NOTEBOOKS)
def test_each_fits_and_follows_a_move_and_after_a_reload_one_on_a_slow_machine(stages, names):
    for name in names:
        shown(stages, name)
        assert stages.fits(CELLS[name]), name
        move(stages, name, 1)
        assert stages.fits(CELLS[name]) and not stages.python(f"{name}.error"), name
    stages.reload([CELLS[name] for name in names])
    stages.throttle(4)
    for name in names:
        move(stages, name, -1)
    assert not stages.errors
