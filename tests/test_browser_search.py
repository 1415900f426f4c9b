"""The search lab in the real JupyterLab, and the page of a search in a real browser."""

import re

import numpy as np
import pytest
from browser import until
from playwright.sync_api import expect

import star_reid as sr
from star_reid.data.scenes import HEIGHT, WIDTH, scene
from star_reid.explore.review.marks import Marks
from star_reid.explore.review.search_pages import gallery_page

MARKUP = "<img src=x onerror=alert(1)>"
PEOPLE = 6  # person p is entry p - 1 at the door, and entry PEOPLE + p - 1 in the hall


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    """Two videos of the same people."""
    home = tmp_path_factory.mktemp("videos")
    crowd = sr.load_dataset("walkers", n_people=8, n_frames=1)
    made = sr.Gallery(sr.Fusion(descriptors=["lomo"], masks="none", max_frames=2, cache=False).fit(crowd))
    for camera, name in enumerate(["door.mp4", "hall.mp4"], 1):
        tracks = sr.read_tracks(home / name, scene(home / name, PEOPLE, camera, fps=2))
        tracks[1].person = MARKUP
        made.add(tracks)
    made.save(home / "both.gallery")
    return made


def sides(locator):
    """Left, top, width and height on the screen."""
    box = locator.bounding_box()
    assert box
    return np.array([box[side] for side in ("x", "y", "width", "height")])


def on_screen(entry, frame):
    """Where the box of an entry's portrait must be, in the element that shows its whole `frame`."""
    left, top, width, height = sides(frame)
    return (entry.boxes[len(entry.boxes) // 2] - (1, 1, 0, 0)) * np.tile(
        (width / WIDTH, height / HEIGHT), 2
    ) + (left, top, 0, 0)


class Lab:
    """The search lab as a user meets it."""

    def __init__(self, notebook, gallery):
        self.gallery, self.marks = gallery, gallery.path.with_name("marks.json")
        setup = "import star_reid as sr\nfrom star_reid.explore import search_lab"
        opening = f"lab = search_lab(sr.load_gallery({str(gallery.path)!r}), marks={str(self.marks)!r})\nlab"
        self.nb = notebook("search", [setup, opening])
        self.view = self.nb.output(1)
        self.cards, self.frame = self.view.locator(".sr-card"), self.view.locator(".sr-frame")

    def card(self, position):
        return self.view.get_by_title(self.gallery[position].name, exact=True).and_(self.cards)

    def shows_query(self, position):
        expect(self.cards.first).to_have_attribute("title", self.gallery[position].name)
        found = self.gallery.matches(self.gallery[position])
        shown = self.cards.evaluate_all("(cards) => cards.map((card) => [card.title, card.innerText])")[1:11]
        assert [title for title, _ in shown] == [self.gallery[g].name for g in found.positions[0]]
        assert ["likely" in text for _, text in shown] == found.likely[0].tolist()

    def mark(self, position, word):
        self.card(position).get_by_label(word).click()
        expect(self.card(position).get_by_label(word)).to_have_attribute("aria-pressed", "true")

    def says(self, text):
        expect(self.view.get_by_role("status")).to_contain_text(text)

    def show(self, position):
        """Click a match, and give the place of its box on the screen."""
        entry = self.gallery[position]
        self.card(position).locator(".sr-portrait").click()
        number = entry.frame_numbers[len(entry.boxes) // 2]
        expect(
            self.frame.get_by_alt_text(f"{entry.footage.name}, frame {number}", exact=True)
        ).to_be_visible()
        expect(self.card(position)).to_have_class(re.compile("shown"))

        def place():
            box = on_screen(entry, self.frame)
            assert np.allclose(sides(self.frame.locator(".sr-box.shown")), box, atol=2)
            return box

        return until(place)

    def fits(self):
        def check():
            assert self.nb.fits(1)

        until(check)


def test_marks_pointing_a_reload_a_restart_and_an_export(notebook, gallery):
    lab = Lab(notebook, gallery)
    nb, mouse, in_hall = lab.nb, lab.nb.page.mouse, PEOPLE
    lab.shows_query(0)
    expect(lab.view.locator(".sr-line")).to_have_count(2)
    expect(lab.view.locator(".sr-bar")).to_have_count(11)
    expect(lab.view.locator("img[src=x]")).to_have_count(0)
    lab.mark(in_hall, "right")
    lab.fits()

    left, top, width, height = lab.show(in_hall)
    mouse.click(left + width / 2, top + height / 2)
    lab.shows_query(in_hall)
    expect(lab.card(0).get_by_label("right")).to_have_attribute("aria-pressed", "true")

    lab.view.locator("input[type=number]").fill("2")
    lab.view.locator("input[type=number]").press("Enter")
    lab.shows_query(1)
    expect(lab.cards.first).to_contain_text(MARKUP)
    lab.mark(in_hall + 1, "right")
    left, top, width, height = lab.show(in_hall + 1)
    mouse.move(left, top)
    mouse.down()
    mouse.move(left + width, top + height, steps=3)
    mouse.up()
    expect(lab.cards.first).to_contain_text("your box")
    lab.mark(1, "right")
    lab.mark(in_hall + 1, "wrong")
    expect(lab.view.get_by_role("alert")).to_contain_text("Contradiction")
    lab.fits()

    before = lab.view.locator(".sr-cards, .sr-frame, .sr-line, .sr-chain").evaluate_all(
        "(all) => all.map((e) => e.outerHTML)"
    )
    nb.reload()
    lab.says("3 right, 1 wrong")

    def is_as_before():
        assert (
            lab.view.locator(".sr-cards, .sr-frame, .sr-line, .sr-chain").evaluate_all(
                "(all) => all.map((e) => e.outerHTML)"
            )
            == before
        )

    until(is_as_before)
    lab.view.get_by_role("button", name="Export confirmed").click()
    expect(lab.view.get_by_text("nothing was written")).to_be_visible()
    lab.view.get_by_role("button", name="undo ✗").press("Enter")
    lab.says("3 right, 0 wrong")
    assert list(Marks(lab.marks).said.values()) == [True] * 3

    old_kernel = nb.python("__import__('os').getpid()")
    nb.page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(nb.page.get_by_text("| Idle")).to_be_visible()
    nb.command("notebook:run-all-cells")
    assert nb.python("__import__('os').getpid()") != old_kernel
    lab.shows_query(0)
    lab.says("3 right, 0 wrong. People confirmed: 2")
    expect(lab.card(in_hall).get_by_label("right")).to_have_attribute("aria-pressed", "true")

    lab.view.get_by_role("button", name="Export confirmed").click()
    expect(lab.view.get_by_text("Wrote 5 tracklets")).to_be_visible()
    data = sr.load_dataset("folder", lab.marks.with_name("confirmed.csv"))
    lengths = [[len(gallery[g].boxes) for g in (p, in_hall + p)] for p in (0, 1)]
    assert [sorted(len(t) for t in data if t.person == f"person {p}") for p in (1, 2)] == [
        sorted(lengths[0]),
        sorted([1, *lengths[1]]),
    ]
    nb.close()


def test_the_page_loads_nothing_and_its_boxes_and_bars_are_in_place(chromium, gallery, tmp_path):
    found = gallery.matches(gallery[1], top=4)
    (tmp_path / "page.html").write_text(gallery_page(gallery, gallery[1], found), "utf-8")
    page, asked_for = chromium.new_page(viewport=dict(width=1280, height=720)), []
    page.on("request", lambda request: asked_for.append(request.url))
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator("li").first).to_contain_text(MARKUP)
    for rank, g in enumerate(found.positions[0], 1):
        entry, card, bar = gallery[g], page.locator(f"#q1-{rank}"), page.locator(f'a[href="#q1-{rank}"]')
        assert np.allclose(
            sides(card.locator(".sr-box")), on_screen(entry, card.locator(".sr-frame")), atol=2
        )
        line = page.locator(".sr-line", has_text=entry.footage.name)
        end = float(line.locator(".sr-ends span").last.inner_text().removeprefix("0:"))
        (left, _, width, _), (origin, _, whole, _) = sides(bar), sides(line)
        assert np.allclose(
            np.array([left - origin, left + width - origin]) / whole * end, entry.times[[0, -1]], atol=0.1
        )
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
    assert [url for url in asked_for if not url.startswith("data:")] == [page.url]
    page.close()
