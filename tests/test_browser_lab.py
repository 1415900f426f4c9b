"""The lab in the real JupyterLab: what the page holds is what Python holds, and what it says is true."""

import re

import numpy as np
import pandas as pd
import pytest
from browser import until
from playwright.sync_api import expect

import star_reid as sr
from star_reid.explore.tuning.lab import TABS

SETUP = """import threading, numpy as np, star_reid as sr
from star_reid.explore import lab
data = sr.load_dataset("walkers", n_people=32)
gate = threading.Event()
gate.set()
def held_up(counts):
    gate.wait()
    return counts.mean(0)"""
VALIDATION = sr.load_dataset("walkers", n_people=32).validation()


@pytest.fixture(scope="module")
def nb(notebook):
    opened = notebook(
        "lab",
        [
            SETUP,
            "bench = lab(data.validation())\nbench",
            "slow = lab(data, sr.TAPR(pooling=held_up, selector='all', n_segments=1), trials=2)\nslow",
        ],
    )
    opened.wait_for("slow")
    yield opened
    assert opened.errors == []
    opened.close()


def settled(nb, call, cell=1):
    expect(nb.output(cell).locator("code", has_text=f"sr.benchmark({call},")).to_be_attached()
    expect(nb.output(cell).get_by_role("status")).to_contain_text("(all ")


def open_tab(nb, tab):
    nb.output(1).get_by_role("button", name=tab, exact=True).click()
    until(lambda: np.testing.assert_equal(nb.python("bench.tabs.selected_index"), TABS.index(tab)))


def start(nb, tab="Scores", **values):
    """Put the lab into a known state."""
    nb.python("bench.wait() and None")
    nb.python("[bench.unpin(n) for n in list(bench.state.pins)] and None")
    nb.python(f"bench.set(**{dict(method='STAR', lam=None, n_segments=8, masks='auto') | values}) and None")
    open_tab(nb, tab)


def test_moves_pins_and_a_reload_on_a_slow_machine(nb):
    start(nb)
    settled(nb, "sr.STAR()")
    [[first]] = nb.charts_agree(1, "bench")
    expect(nb.output(1)).to_contain_text("Validation people")
    nb.output(1).get_by_role("button", name="Pin this run").click()
    expect(nb.output(1).get_by_role("button", name="Pin this run")).to_be_disabled()

    nb.throttle(4)
    nb.slide(1, "M", -4)
    nb.choose(1, "masks", "none")
    settled(nb, "sr.STAR(masks='none', n_segments=2)")
    models = dict(current=sr.STAR(masks="none", n_segments=2), pin=sr.STAR())
    compared = sr.compare(models, VALIDATION)
    for reloaded in (False, True):
        if reloaded:
            nb.reload()
        [lines] = nb.charts_agree(1, "bench")
        assert lines[1] == first and [line["x"] for line in lines] == [list(range(1, 11))] * 2
        assert np.allclose(
            [line["y"] for line in lines], [100 * scores.cmc[:10] for scores in compared.scores.values()]
        )
        expect(nb.output(1)).to_contain_text(
            "{:+.1f} [{:+.1f}, {:+.1f}]".format(*100 * compared.table.loc["pin", "difference":])
        )
        assert nb.fits(1)
    nb.throttle(1)

    line = nb.output(1).locator("code", has_text="sr.benchmark").inner_text()
    assert np.allclose(nb.python(f"(100 * {line}.cmc[:10]).tolist()"), lines[0]["y"])
    with nb.page.expect_download() as download:
        nb.output(1).get_by_text("Export runs").click()
    runs = pd.read_csv(download.value.path(), index_col="model")
    assert runs.loc["sr.STAR()", "rank 1"] == pytest.approx(compared.scores["pin"].rank(1))
    nb.output(1).get_by_role("button", name="✕").click()
    until(lambda: np.testing.assert_equal(len(nb.charts_agree(1, "bench")[0]), 1))


def test_an_interrupt_cannot_put_scores_under_another_name(nb):
    settled(nb, "sr.TAPR(n_segments=1, pooling=held_up, selector='all')", 2)
    expect(nb.output(2)).to_contain_text("Test people")
    pin = nb.output(2).get_by_role("button", name="Pin this run")
    nb.python("gate.clear()")
    nb.choose(2, "masks", "given")
    expect(nb.output(2).locator(".star-reid-stale").first).to_be_visible()
    nb.command("notebook:interrupt-kernel")
    nb.output(2).get_by_role("button", name="Stop").click()
    expect(nb.output(2).get_by_role("status")).to_contain_text(
        re.compile(r"Stopped. The faded results are for sr.TAPR\(n_seg")
    )
    expect(pin).to_be_disabled()
    nb.python("gate.set()")
    nb.output(2).get_by_role("button", name="Go on").click()
    pin.click()
    truth = sr.benchmark(sr.TAPR(masks="given", selector="all", n_segments=1), VALIDATION.whole, trials=2)
    expect(nb.output(2)).to_contain_text(
        re.compile(rf"pin 1 sr.TAPR\(masks='given'.*\s+rank 1 {100 * truth.rank(1):.1f}")
    )


def test_a_picked_match_is_explained(nb):
    start(nb, "Matches")
    nb.output(1).get_by_role("button", name="3", exact=True).click()
    expect(nb.output(1).locator("b", has_text="true match")).to_be_visible()
    distances = nb.python(
        "bench.run.search.distances[0, 1:].tolist()"
    )  # the query itself is first, and then its match

    def adds_up():
        [bars] = nb.charts_agree(1, "bench")
        assert [sum(bar["y"]) for bar in bars] == pytest.approx(
            [sorted(distances)[2], distances[0]], rel=1e-3
        )

    until(adds_up)
    assert nb.fits(1)


def test_lambda_shows_its_work(nb):
    start(nb, "λ and M", lam=9)
    nb.slide(1, "λ", 1)
    query = VALIDATION[VALIDATION.splits(0)[0].queries[0]]
    cycle = sr.select_cycle(query, 10)
    expect(nb.output(1)).to_contain_text(f"chosen frames, from {cycle.start} to {cycle.end} (one cycle)")
    expect(nb.output(1)).to_contain_text(
        re.compile(r"\d+% of the 32 tracklets hold a cycle, and \d+% a right one")
    )

    def bounds_are_drawn():
        [traces] = nb.charts_agree(1, "bench")
        assert [42, 42, None, 22, 22] in [trace["y"] for trace in traces]

    until(bounds_are_drawn)
    assert nb.fits(1)


def test_the_map_fills_and_a_cell_sets_the_controls(nb):
    start(nb, "Map")

    def filled():
        [traces] = nb.charts_agree(1, "bench")
        assert traces and traces[0]["z"] and all(None not in row for row in traces[0]["z"])
        return traces[0]["z"]

    scores = until(filled)
    box = nb.output(1).locator(".js-plotly-plot .nsewdrag").locator("visible=true").bounding_box()
    nb.page.mouse.click(
        box["x"] + box["width"] * 1.5 / len(scores[0]), box["y"] + box["height"] * (1 - 0.5 / len(scores))
    )
    assert nb.fits(1)
    open_tab(nb, "Scores")
    settled(nb, "sr.STAR(lam=4, n_segments=1)")
    assert scores[0][1] == pytest.approx(100 * sr.benchmark(sr.STAR(lam=4, n_segments=1), VALIDATION).rank(1))


def test_another_method_brings_its_controls(nb):
    start(nb)
    nb.choose(1, "method", "CDPM")
    nb.choose(1, "kernel", "poly")
    settled(nb, "sr.CDPM(kernel='poly')")
    assert nb.fits(1)
