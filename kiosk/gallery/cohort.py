"""Cohort normalisation: remove the part of a score that the other enrolled people predict.

Beards, smiles, lighting and ancestry raise impostor scores. Each measure here converges to the raw score as
the gallery shrinks to one person, and none normalises a candidate by that person's own references.
Person ids are integers; a cohort holds one face of each person. `excluded_person` is treated as
not enrolled.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from kiosk.features.extractor import Scores

type PersonIds = NDArray[np.intp]

# In standard deviations of the impostor score: the similarity of any two faces, and of a face with itself.
BASELINE_SIMILARITY, SELF_SIMILARITY = 3.0, 12.0
RIDGE = 0.3
PRIOR_RESIDUAL_STD, PRIOR_PERSON_COUNT = 0.2, 5

NO_PERSON = -1


@njit(cache=True, fastmath=True, error_model="numpy")
def compute_cohort_residuals(
    scores: Scores, cohort_similarity: Scores, person_ids: PersonIds, excluded_person: int
) -> Scores:
    """Return each candidate's score minus its prediction from the probe's cohort scores (kriging).

    `scores` is probes x candidates, standardised. `cohort_similarity` is candidates x cohort: the cosines
    between coarse descriptors, which estimate the covariance of the scores. The cohort is a prefix of the
    candidates.
    """
    candidate_count, cohort_size = cohort_similarity.shape
    covariance = np.empty((candidate_count, cohort_size))
    for candidate in range(candidate_count):
        for member in range(cohort_size):
            is_included = person_ids[candidate] != excluded_person and person_ids[member] != excluded_person
            covariance[candidate, member] = (
                is_included * SELF_SIMILARITY * cohort_similarity[candidate, member]
            )
    precision, weights = _invert_covariance(covariance), np.empty(cohort_size)
    residuals = np.empty(scores.shape)
    for candidate in range(candidate_count):
        weights[:] = 0
        for member in range(cohort_size):
            _add_scaled(weights, covariance[candidate, member], precision[member])
        for member in range(cohort_size):
            if person_ids[member] == person_ids[candidate]:
                _add_scaled(weights, -weights[member] / precision[member, member], precision[member])
        variance = SELF_SIMILARITY
        for member in range(cohort_size):
            variance -= weights[member] * covariance[candidate, member]
        for probe in range(len(scores)):
            residual = scores[probe, candidate] + BASELINE_SIMILARITY
            for member in range(cohort_size):
                # Without the cap, a near duplicate of one reference would bias all of the other residuals.
                residual -= weights[member] * min(
                    scores[probe, member] + BASELINE_SIMILARITY, SELF_SIMILARITY
                )
            residuals[probe, candidate] = residual / np.sqrt(max(variance, 1.0) + RIDGE)
    normalised = np.empty(scores.shape)
    for probe in range(len(scores)):
        for candidate in range(candidate_count):
            square_sum, other_count = PRIOR_PERSON_COUNT * PRIOR_RESIDUAL_STD**2, PRIOR_PERSON_COUNT
            for member in range(cohort_size):
                is_other = (
                    person_ids[member] != person_ids[candidate] and person_ids[member] != excluded_person
                )
                square_sum += is_other * residuals[probe, member] ** 2
                other_count += is_other
            normalised[probe, candidate] = residuals[probe, candidate] / np.sqrt(square_sum / other_count)
    return normalised


@njit(cache=True, fastmath=True, error_model="numpy")
def compute_cohort_offset(
    scores: Scores, cohort_similarity: Scores, person_ids: PersonIds, excluded_person: int
) -> Scores:
    """Return how much more similar each candidate is to the rest of the cohort than the probe is.

    Kriging cannot predict a trait that an impostor and a reference share with no cohort member, such as a
    broad smile. Such a reference is dissimilar to the cohort, so this offset lowers its score.
    """
    offsets = np.empty(scores.shape)
    for probe in range(len(scores)):
        for candidate in range(len(person_ids)):
            difference_sum, other_count = 0.0, PRIOR_PERSON_COUNT
            for member in range(cohort_similarity.shape[1]):
                is_other = (
                    person_ids[member] != person_ids[candidate] and person_ids[member] != excluded_person
                )
                expected_score = SELF_SIMILARITY * cohort_similarity[candidate, member] - BASELINE_SIMILARITY
                difference_sum += is_other * (expected_score - scores[probe, member])
                other_count += is_other
            # Capped at its typical value, so that a probe gains nothing by being dissimilar to the cohort.
            offsets[probe, candidate] = 1.1 * min(difference_sum / other_count, 1.0)
    return offsets


@njit(cache=True, fastmath=True, error_model="numpy")
def _invert_covariance(covariance: Scores) -> Scores:
    """Invert the cohort's block by Gauss-Jordan elimination. `RIDGE` keeps every pivot away from zero."""
    size = covariance.shape[1]
    matrix = np.empty((size, size))
    for row in range(size):
        for column in range(size):
            matrix[row, column] = covariance[row, column] + RIDGE * (row == column)
    for pivot in range(size):
        scale, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1
        for column in range(size):
            matrix[pivot, column] *= scale
        for row in range(size):
            if row != pivot:
                factor, matrix[row, pivot] = -matrix[row, pivot], 0
                _add_scaled(matrix[row], factor, matrix[pivot])
    return matrix


@njit(cache=True, fastmath=True, inline="always")
def _add_scaled(target: Scores, factor: float, source: Scores) -> None:
    for index in range(len(target)):
        target[index] += factor * source[index]
