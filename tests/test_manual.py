"""The manual is true: the guide's examples run, the reference is current, and links find their headings."""

import json
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import reference
from click.testing import CliRunner

import star_reid as sr
from star_reid.cli import main
from star_reid.data.scenes import scene

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
FIRST, *LATER = re.findall(r"^\d+\. \[.*\]\((.*)\)$", (DOCS / "index.md").read_text("utf-8"), re.M)
EXAMPLE = re.compile(r"^(<!-- not run: .*? -->\n)?```(python|sh)\n(.*?)^```", re.M | re.S)


def follow(page):
    """Run the Python and the `star-reid` lines of `page` in order, in the current folder."""
    examples = EXAMPLE.findall((DOCS / page).read_text("utf-8"))
    assert examples
    variables = dict(__name__="__main__")
    for code, language in ((code, language) for not_run, language, code in examples if not not_run):
        if language == "python":
            exec(compile(code, f"an example in {page}", "exec"), variables)
        else:
            for line in re.findall(r"^star-reid (.*)", code, re.M):
                result = CliRunner().invoke(main, shlex.split(line, comments=True), catch_exceptions=False)
                assert result.exit_code == 0, f"{line}\n{result.output}"


@pytest.fixture(scope="module")
def practice(tmp_path_factory):
    """The folder in which the first page was followed, and a copy of what that page left there."""
    folder, copy = tmp_path_factory.mktemp("practice"), tmp_path_factory.mktemp("copy")
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("STAR_REID_CACHE", str(tmp_path_factory.mktemp("cache")))
        follow(FIRST)
    return folder, shutil.copytree(folder, copy, dirs_exist_ok=True)


def test_the_first_search_finds_the_visitor_in_both_videos(practice, tmp_path):
    _, made = practice
    gallery = sr.load_gallery(made / "site.gallery")
    [best] = gallery.matches(sr.read_entries(made / "visitor.jpg"), top=2).positions
    found = {gallery[i].footage.name: gallery[i] for i in best}
    for camera, video in enumerate(["door.mp4", "yard.mp4"], 1):
        truth = scene(tmp_path / video, people=4, camera=camera)
        middle = len(found[video].boxes) // 2
        in_view = truth[truth.frame == found[video].frame_numbers[middle]].set_index("id")
        misfit = (in_view[["left", "top", "width", "height"]] - found[video].boxes[middle]).abs().sum(axis=1)
        assert misfit.idxmin() == 3


@pytest.mark.parametrize("page", LATER)
def test_a_page_runs_after_only_the_first(page, practice):
    if page == "deep.md":
        pytest.importorskip("transformers", reason="needs the deep extra")
    folder, copy = practice
    shutil.rmtree(folder)
    shutil.copytree(copy, folder)  # to the same place, since a gallery remembers its videos' paths
    with chdir(folder):
        follow(page)


def test_the_reference_is_current():
    stale = [path.name for path, text in reference.pages().items() if path.read_text("utf-8") != text]
    assert stale == [], "run `make reference`"


def prose(path):
    text = path.read_text("utf-8")
    if path.suffix == ".md":
        return text
    return "\n".join("".join(c["source"]) for c in json.loads(text)["cells"] if c["cell_type"] == "markdown")


def anchors(page):
    """The ids that GitHub gives the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_into_the_manual_find_their_page_and_heading():
    sources = [*ROOT.glob("*.md"), *DOCS.rglob("*.md"), *ROOT.glob("nbs/**/*.ipynb")]
    links = [
        (source, source.parent / page, anchor)
        for source in sources
        if ".ipynb_checkpoints" not in source.parts
        for page, anchor in re.findall(r"\]\(([\w./-]+\.md)(?:#([^)]*))?\)", prose(source))
    ]
    broken = [
        f"{source.name}: {page.name}#{anchor}"
        for source, page, anchor in links
        if not page.exists() or (anchor and anchor not in anchors(page))
    ]
    assert len(links) > 200 and broken == []


def test_every_page_is_in_an_index_and_in_the_sites_sidebar():
    sidebar = re.findall(r"docs/\S+\.md", (ROOT / "nbs/_quarto.yml").read_text("utf-8"))
    indexed = {
        index.parent / page
        for index in DOCS.rglob("index.md")
        for page in re.findall(r"\]\(([\w/-]+\.md)\)", prose(index))
    }
    pages = {page for page in DOCS.rglob("*.md") if ".ipynb_checkpoints" not in page.parts}
    assert {ROOT / page for page in sidebar} == pages == indexed | {DOCS / "index.md"}
