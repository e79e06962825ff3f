import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from kiosk.features.network import SimilarityScale
from kiosk.gallery import cohort
from kiosk.gallery.cohort import (
    BASELINE_SIMILARITY,
    NO_PERSON,
    PRIOR_PERSON_COUNT,
    RIDGE,
    SELF_SIMILARITY,
    compute_cohort_offset,
    compute_cohort_residuals,
)
from kiosk.gallery.index import VectorIndex
from kiosk.gallery.neighbourhood import NEIGHBOUR_COUNT, NetworkSimilarities

few_examples = settings(max_examples=40, deadline=None, derandomize=True)
cohort_cases = given(
    st.integers(0, 2**32 - 1), st.integers(1, 12), st.integers(0, 6), st.integers(NO_PERSON, 5)
)


def create_person_ids(rng, cohort_size, extra_count):
    """Return the cohort's ids, followed by random ids from inside and outside the cohort."""
    return np.concatenate([np.arange(cohort_size), rng.integers(0, 2 * cohort_size, extra_count)])


@few_examples
@cohort_cases
def test_kriging_equals_a_linear_solve_without_the_candidates_own_person(
    seed, cohort_size, extra_count, excluded_person
):
    rng = np.random.default_rng(seed)
    person_ids = create_person_ids(rng, cohort_size, extra_count)
    vectors = rng.normal(0.5, 1, (len(person_ids), 8))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    similarity = (vectors @ vectors[:cohort_size].T).astype(np.float32)
    raw_scores = rng.normal(0, 6, (3, len(person_ids))).astype(np.float32)

    def list_other_members(candidate):
        return [
            member for member in range(cohort_size) if member not in (person_ids[candidate], excluded_person)
        ]

    def compute_residual(candidate):
        other_members = list_other_members(candidate)
        covariance = SELF_SIMILARITY * similarity[candidate, other_members].astype(float)
        weights = np.linalg.solve(
            SELF_SIMILARITY * similarity[np.ix_(other_members, other_members)]
            + RIDGE * np.eye(len(other_members)),
            covariance,
        )
        difference = (
            raw_scores[:, candidate]
            + BASELINE_SIMILARITY
            - np.minimum(raw_scores[:, other_members] + BASELINE_SIMILARITY, SELF_SIMILARITY) @ weights
        )
        return difference / np.sqrt(max(SELF_SIMILARITY - weights @ covariance, 1) + RIDGE)

    scores = compute_cohort_residuals(raw_scores, similarity, person_ids, excluded_person)
    for candidate in np.flatnonzero(person_ids != excluded_person):
        square_sum = (
            sum(compute_residual(member) ** 2 for member in list_other_members(candidate))
            + PRIOR_PERSON_COUNT * cohort.PRIOR_RESIDUAL_STD**2
        )
        expected = compute_residual(candidate) / np.sqrt(
            square_sum / (len(list_other_members(candidate)) + PRIOR_PERSON_COUNT)
        )
        np.testing.assert_allclose(scores[:, candidate], expected, atol=1e-3)


@few_examples
@given(st.integers(0, 2**32 - 1), st.integers(1, 30), st.integers(0, 6))
def test_similarities_are_normalised_by_the_nearest_other_people(seed, pool_size, extra_count):
    rng = np.random.default_rng(seed)
    person_ids, pool = create_person_ids(rng, pool_size, extra_count), np.arange(pool_size)
    scale = SimilarityScale(0.3, 0.15, min_neighbour=0.1, dense_neighbour=0.25, score_unit=0.05)
    raw_scores, probe_to_pool, candidate_to_pool = (
        rng.uniform(-0.1, 0.5, shape).astype(np.float32)
        for shape in ((2, len(person_ids)), (2, pool_size), (len(person_ids), pool_size))
    )

    def compute_neighbour_mean(row):
        return np.mean(sorted([*row, *[0.1] * NEIGHBOUR_COUNT])[-NEIGHBOUR_COUNT:])

    similarities = NetworkSimilarities(raw_scores, probe_to_pool, candidate_to_pool, pool, scale)
    for (probe, candidate), score in np.ndenumerate(similarities.normalise_scores(person_ids)):
        others = pool != person_ids[candidate]
        level = np.mean(
            [
                compute_neighbour_mean(row[others])
                for row in (probe_to_pool[probe], candidate_to_pool[candidate])
            ]
        )
        baseline = np.interp(level, (0.1, 0.25, 1.25), (0.1, 0.5125, 1.5125))
        assert abs(score - (raw_scores[probe, candidate] - baseline) / 0.05) < 1e-3


@few_examples
@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(-3, 3)), min_size=1, max_size=80), st.integers(1, 9)
)
def test_the_index_ranks_correctly_after_any_insertions_and_removals(changes, count):
    index, values_by_key = VectorIndex(lambda left, right: -np.abs(left[:, :1] - right[:, 0])), {}
    for key, value in changes:
        if values_by_key.pop(key, None) is None:
            values_by_key[key] = value
            index.add_vector(key, key + 100, np.array([value, 1], np.float32))
        else:
            index.remove_vector(key)
    slots = index.find_nearest(np.array([0, 1], np.float32), count)[0]
    expected = sorted(values_by_key, key=lambda key: (abs(values_by_key[key]), key))[:count]
    assert index.keys[slots].tolist() == expected == (index.person_ids[slots] - 100).tolist()
    assert not index.vectors[len(values_by_key) :].any()


def test_an_atypical_reference_lowers_the_offset_and_an_atypical_probe_does_not_raise_it():
    person_ids = np.arange(40)
    similarity = np.full((40, 40), (BASELINE_SIMILARITY + 1.5) / SELF_SIMILARITY, np.float32)
    similarity[0, 1:] = similarity[1:, 0] = 0
    typical_probe, atypical_probe = compute_cohort_offset(
        np.float32([[0] * 40, [-6] * 40]), similarity, person_ids, NO_PERSON
    )
    assert typical_probe[0] < -2 < 1 < typical_probe[1]
    assert atypical_probe[1] == typical_probe[1]
