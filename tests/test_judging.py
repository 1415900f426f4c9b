"""Likely matches keep their false alarm rate, and groups join one person's entries and never two who met."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

import star_reid as sr
from star_reid.data.walkers import walker
from star_reid.evidence.search_scores import as_one_gallery, pair_scores, rates, searches_of
from star_reid.search import groups as grouping
from star_reid.search.groups import groups
from star_reid.search.likely import likely

TABLES = arrays(np.int8, st.tuples(st.integers(0, 4), st.integers(0, 40)))


@pytest.mark.parametrize("size", [3, 4, 7, 20, 150, 5000])
@pytest.mark.parametrize("allowed", [0.05, 0.2])
def test_false_alarms_stay_near_what_was_asked_at_any_size(size, allowed):
    strangers = np.random.default_rng(size).normal(size=(1000 if size > 1000 else 4000, size))
    assert 0.45 * allowed < likely(strangers, allowed).any(1).mean() < 1.1 * allowed


@pytest.mark.parametrize("entries", [1, 2, 5, 15])
def test_all_of_a_persons_entries_are_likely(entries):
    distances = np.random.default_rng(0).normal(size=(50, 200))
    distances[:, :entries] -= 12
    verdicts = likely(distances)
    assert verdicts[:, :entries].all() and verdicts[:, entries:].mean() < 0.01


@given(TABLES)
def test_verdicts_ignore_units_order_and_other_queries(table):
    verdicts = likely(table)
    assert verdicts.shape == table.shape and verdicts.dtype == bool
    assert np.array_equal(likely(table / 1024), verdicts)
    assert np.array_equal(likely(table[:, ::-1])[:, ::-1], verdicts)
    assert np.array_equal(likely(table[1:]), verdicts[1:])
    left_out = np.full((len(table), 3), np.inf)
    assert np.array_equal(likely(np.hstack([table, left_out])), np.hstack([verdicts, left_out < 0]))


@given(TABLES)
def test_the_likely_are_the_nearest_and_more_false_alarms_lose_none(table):
    none, strict, usual, all_allowed = (likely(table, allowed) for allowed in (0, 0.01, 0.2, 1))
    assert not none.any() and (strict <= usual).all() and (usual <= all_allowed).all()
    for row, verdicts in zip(table, all_allowed):
        assert not verdicts.any() or row[verdicts].max() < row[~verdicts].min()


def test_nothing_stands_out_among_equals_or_two():
    copies = 0.7 + 1e-7 * np.array([[0, 1, 1, 1, 1, 1]])
    assert not any(likely(table).any() for table in (np.zeros((2, 9)), copies, [[0, 100]], [[0]]))


@pytest.mark.parametrize(
    "distances, allowed, said",
    [
        ([1, 2, 3], 0.2, "a row for each query"),
        ([["a", "b"]], 0.2, "must be numbers"),
        ([[1, np.nan, 3]], 0.2, "NaN"),
        ([[1, 2, 3]], 20, "false_alarms"),
        ([[1, 2, 3]], np.nan, "false_alarms"),
    ],
)
def test_likely_refuses(distances, allowed, said):
    with pytest.raises(ValueError, match=said):
        likely(distances, allowed)


def crowd(counts, noise=0.3, seed=0):
    """The table of distances among people with so many entries each, and who each entry is."""
    rng, people = np.random.default_rng(seed), np.repeat(np.arange(len(counts)), counts)
    points = rng.normal(size=(len(counts), 100))[people] + rng.normal(0, noise, (len(people), 100))
    return cdist(points, points, "sqeuclidean"), people


def grouped(table, **more):
    return groups(table.__getitem__, len(table), **more)


@pytest.mark.parametrize("counts", [[2, 2], [8, 8], [5] * 5, [2] * 30, [20] * 20])
def test_clear_people_are_found_in_any_units(counts):
    table, people = crowd(counts)
    assert np.array_equal(grouped(table), people) and np.array_equal(grouped(table / 1000 - 5), people)


@pytest.mark.parametrize("counts", [[8, 8, 8], [12, 2, 3, 5, 2, 4], [30, 2, 2]])
def test_someone_who_owns_much_of_the_gallery_may_be_split_but_is_not_mixed(counts):
    table, people = crowd(counts)
    labels = grouped(table)
    assert len(set(zip(labels, people))) == len(set(labels)) < len(people)


def test_few_strangers_are_joined_and_fewer_if_asked():
    table, _ = crowd([1] * 400)
    joined = [
        (np.bincount(labels)[labels] > 1).mean()
        for labels in (grouped(table, false_joins=share) for share in (0, 0.05, 0.25))
    ]
    assert joined[0] == 0 and joined[1] < 0.05 and joined[1] < joined[2] < 0.25


def test_groups_do_not_depend_on_how_many_rows_are_held(monkeypatch):
    table, _ = crowd([3] * 30, noise=1.5)
    whole, asked = grouped(table, cameras=np.arange(90) % 3), []
    monkeypatch.setattr(grouping, "_CELLS", 7 * 90)

    def rows_of(rows):
        asked.append(rows.stop - rows.start)
        return table[rows]

    assert np.array_equal(groups(rows_of, 90, cameras=np.arange(90) % 3), whole)
    assert max(asked) == 7 and sum(asked) == 90 and 30 < whole.max() < 80


@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.integers(1, 40), st.integers(1, 8)), min_size=15, max_size=15
    )
)
def test_two_tracks_in_view_together_are_never_one_person(spans):
    table, _ = crowd([5, 5, 5], noise=0)
    frames = [range(first, first + length) for _, first, length in spans]
    seen = [(video, own, [(0, 0, 10, 20)] * len(own)) for (video, *_), own in zip(spans, frames)]
    labels = grouped(table, seen=seen)
    for i, j in itertools.combinations(range(15), 2):
        if spans[i][0] == spans[j][0] and set(frames[i]) & set(frames[j]):
            assert labels[i] != labels[j]


def test_a_track_that_continues_another_needs_less_likeness_but_some():
    table, _ = crowd([1] * 40)
    others = table[np.triu_indices(40, 1)]

    def joined(distance, left):
        table[0, 1] = table[1, 0] = distance
        seen = [("door", [1], [(0, 0, 40, 100)]), ("door", [10], [(left, 0, 40, 100)])] + [None] * 38
        return grouped(table, seen=seen, false_joins=0.01)[1] == 0

    fairly_alike, unlike = np.quantile(others, [0.05, 0.95])
    assert (
        joined(fairly_alike, left=20) and not joined(fairly_alike, left=900) and not joined(unlike, left=20)
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [0, 1, 2, 3, 4, 40])
def test_equal_distances_join_nobody(count):
    assert grouped(np.ones((count, count))).tolist() == list(range(count))


@pytest.mark.parametrize(
    "table, more, said",
    [
        (np.full((4, 4), np.nan), {}, "finite numbers"),
        (np.ones((4, 5)), {}, r"shape \(4, 4\)"),
        (np.ones((4, 4)), dict(seen=[None]), "1 sightings for 4"),
        (np.ones((4, 4)), dict(false_joins=2), "false_joins"),
    ],
)
def test_groups_refuses(table, more, said):
    with pytest.raises(ValueError, match=said):
        grouped(table, **more)


MODELS = {
    "ready": lambda training: sr.ready(),
    "few labels": lambda training: sr.Fusion().fit(training),
    "an SVM": lambda training: sr.CDPM().fit(training),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_gallery_judges_by_its_distances_and_a_saved_one_alike(name, tmp_path):
    dressed_apart = [0, 1, 2, 3, 4, 5, 7, 11]
    tracklets = [walker(person, camera, n_frames=1) for person in dressed_apart for camera in (1, 2)]
    model = MODELS[name]([walker(person, camera, n_frames=1) for person in (14, 15, 21) for camera in (1, 2)])
    gallery = sr.Gallery(model).add(tracklets[2:])
    table, cameras = model.distances(tracklets, tracklets[2:]), [t.camera for t in tracklets[2:]]
    gallery.save(tmp_path / "saved")
    for each in (gallery, sr.load_gallery(tmp_path / "saved")):
        found = each.matches(tracklets[:2], top=14, false_alarms=0.9)
        assert np.array_equal(found.likely, np.take_along_axis(likely(table[:2], 0.9), found.positions, 1))
        assert np.array_equal(each.groups(), grouped(table[2:], cameras=cameras))
    if name != "an SVM":
        labels = gallery.groups()
        assert (labels[::2] == labels[1::2]).sum() >= 4 and len(set(labels)) >= 5


def test_on_viper_few_of_the_absent_are_likely_and_many_of_the_present(research):
    viper = replace(sr.load_dataset("viper", research), trials=2)
    absent, present = rates(searches_of(sr.Fusion(), viper))
    assert absent <= 0.2 and present >= 0.3


def test_on_ward_groups_need_no_labels(research):
    ward = as_one_gallery(replace(sr.load_dataset("ward", research), trials=3))
    precision, recall = pair_scores(searches_of(sr.ready(max_frames=2), ward))
    assert precision >= 0.7 and recall >= 0.2
