"""Whatever happens to the footage and the gallery, and in whatever order, the gallery holds what a plain model says."""

import os
import shutil
import tempfile
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from nightly import PART, index, killed, run, walker_in

import star_reid as sr
from star_reid.data.recordings import Recording

PATHS = st.sampled_from(["door.mp4", "door.1.mp4", "archive/door.mp4", "archive/old.mp4"])
WAYS = st.sampled_from(["boxes", "background"])
WRITERS, CHOICES = st.sampled_from([0, 1]), st.integers(0, 99)


@dataclass
class Model:
    """What should remain: the person of each (street, walker), and those who were removed."""

    people: dict = field(default_factory=dict)
    removed: set = field(default_factory=set)

    def add(self, street, walkers):
        for who in {(street, walker) for walker in walkers} - self.removed:
            self.people.setdefault(who, None)

    def name(self, who, person):
        if who in self.people:
            self.people[who] = person

    def remove(self, who):
        self.people.pop(who, None)
        self.removed.add(who)


@dataclass
class Writer:
    """A gallery in a Python session, and what it will do to the model when it is saved."""

    gallery: sr.Gallery
    unsaved: list = field(default_factory=list)


class Site(RuleBasedStateMachine):
    def __init__(self, streets):
        super().__init__()
        self.folder = tempfile.mkdtemp(dir=Path.cwd().parent)
        os.chdir(self.folder)
        self.streets, self.model, self.writers = streets, Model(), {}
        self.files = {}  # the street at each path, and its frames if it is still being recorded
        self.unrecorded = list(range(len(streets)))
        self.origins = [Recording(street.video).origin for street in streets]

    def who(self, entry):
        [street] = [n for n, origin in enumerate(self.origins) if origin.is_same(entry.recording)]
        return street, walker_in(entry)

    def file(self, choice):
        path = sorted(self.files)[choice % len(self.files)]
        street, frames = self.files[path]
        return path, street, (1, 2) if frames else (1, 2, 3)

    def writer(self, number):
        if number not in self.writers:
            self.writers[number] = Writer(sr.load_gallery("g"))
        return self.writers[number]

    @initialize(how=WAYS)
    def first_night(self, how):
        self.overwrite("door.mp4", PART)
        self.index(0, how)

    # The footage

    @precondition(lambda self: self.unrecorded)
    @rule(path=PATHS, frames=st.sampled_from([PART, None]))
    def overwrite(self, path, frames):
        self.files[path] = self.unrecorded.pop(0), frames
        self.streets[self.files[path][0]].record(path, frames)

    @rule(choice=CHOICES)
    def grow(self, choice):
        path, street, _ = self.file(choice)
        self.files[path] = street, None
        self.streets[street].record(path)

    @rule(choice=CHOICES, to=PATHS, transfer=st.sampled_from([shutil.move, shutil.copy]))
    def move(self, choice, to, transfer):
        if (path := self.file(choice)[0]) != to:
            Path(to).parent.mkdir(exist_ok=True)
            for suffix in (".mp4", ".csv"):
                transfer(Path(path).with_suffix(suffix), Path(to).with_suffix(suffix))
            self.files[to] = self.files.pop(path) if transfer is shutil.move else self.files[path]

    # The commands

    @rule(choice=CHOICES, how=WAYS)
    def index(self, choice, how):
        path, street, walkers = self.file(choice)
        index(path, how=how)
        self.model.add(street, walkers)

    @rule(person=st.sampled_from(["Ann", "Bo"]))
    def forget(self, person):
        gone = [who for who, named in self.model.people.items() if named == person]
        run("forget", "g", "--person", person, "--yes", fails=not gone)
        for who in gone:
            self.model.remove(who)

    # Two writers in Python, each with a gallery that may be out of date

    @rule(number=WRITERS, choice=CHOICES, person=st.sampled_from(["Ann", "Bo", None]))
    def name(self, number, choice, person):
        if gallery := (writer := self.writer(number)).gallery:
            who = self.who(entry := gallery[choice % len(gallery)])
            gallery.name(entry, person)
            writer.unsaved.append(lambda: self.model.name(who, person))

    @rule(number=WRITERS, choice=CHOICES)
    def remove(self, number, choice):
        if gallery := (writer := self.writer(number)).gallery:
            who = self.who(entry := gallery[choice % len(gallery)])
            gallery.remove(entry)
            writer.unsaved.append(lambda: self.model.remove(who))

    @rule(number=WRITERS, choice=CHOICES)
    def add(self, number, choice):
        (path, street, walkers), writer = self.file(choice), self.writer(number)
        # Tracks of a second detector would be added beside the first one's, as they should be.
        known = {self.who(e)[0] for gallery in (writer.gallery, sr.load_gallery("g")) for e in gallery}
        if street not in known:
            writer.gallery.add(sr.read_tracks(path, Path(path).with_suffix(".csv")))
            writer.unsaved.append(lambda: self.model.add(street, walkers))
            self.save(number, reloads=False)

    @rule(number=WRITERS, reloads=st.booleans())
    def save(self, number, reloads):
        writer = self.writer(number)
        writer.gallery.save("g")
        while writer.unsaved:
            writer.unsaved.pop(0)()
        if reloads:
            del self.writers[number]

    @rule(number=WRITERS, statements=st.integers(0, 40))
    def kill(self, number, statements):
        writer = self.writer(number)
        if killed(lambda: writer.gallery.save("g"), statements) == 0:
            assert not any(self.differs(change) for change in writer.unsaved), "a save wrote nothing"

    def differs(self, change):
        before = dict(self.model.people)
        change()
        return self.model.people != before

    @invariant()
    def holds_what_it_should(self):
        gallery = sr.load_gallery("g")
        assert sorted(map(self.who, gallery)) == sorted(self.model.people)
        assert {self.who(entry): entry.person for entry in gallery} == self.model.people
        assert len({(entry.scene, entry.track) for entry in gallery}) == len(gallery)
        assert not [file for file in Path().glob(".*")]

    @invariant()
    def never_points_into_other_footage(self):
        gallery = sr.load_gallery("g")
        if gallery:
            query = gallery.model.describe(sr.read_entries(self.streets[0].video.with_name("who.png")))
            rows = gallery.search(query, top=99)
            for g, row in zip(gallery.matches(query, top=99).positions[0], rows.itertuples()):
                if row.footage == "present":
                    assert (
                        self.files[Path(row.video).relative_to(self.folder).as_posix()][0]
                        == self.who(gallery[g])[0]
                    )
                else:
                    assert row.footage == "overwritten" or not Path(row.video).exists()


@pytest.mark.skipif(os.name == "nt", reason="needs fork and signals")
def test_a_site_against_a_plain_model(streets):
    """STAR_REID_EXAMPLES asks for a longer run."""
    steps = settings(
        max_examples=int(os.environ.get("STAR_REID_EXAMPLES", "12")),
        stateful_step_count=25,
        suppress_health_check=list(HealthCheck),
    )
    with warnings.catch_warnings(action="ignore"):
        run_state_machine_as_test(lambda: Site(streets), settings=steps)
