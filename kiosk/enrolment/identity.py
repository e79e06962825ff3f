"""Identity checks at enrolment: one face must not have two ids, and one id must not have two people."""

from collections.abc import Mapping, Sequence

from kiosk.enrolment.plan import RefusalError
from kiosk.features.templates import Templates, deserialize_templates
from kiosk.gallery.gallery import Gallery, compute_threshold
from kiosk.recognizer import Recognizer

# These rates do not follow `recognition.stranger_rate`. With the network, a duplicate is refused at a lower
# score than the door needs, because a face with two ids would retain access after either id is revoked.
# Without it few duplicates score higher than look-alikes, of which a long list has many.
DUPLICATE_STRANGER_RATE, _BUILT_IN_DUPLICATE_STRANGER_RATE = 0.01, 0.0001
MIN_SAME_PERSON_SCORE = compute_threshold(face_count=1, stranger_rate=0.02)

type TemplatesByTag = Mapping[str, bytes]  # the serialised templates of one face


class IdentityChecker:
    def __init__(self, recognizer: Recognizer, *, allow_similar: bool, allow_different: bool) -> None:
        self._recognizer = recognizer
        self._allow_similar = allow_similar
        self._allow_different = allow_different

    def check_identity(
        self,
        person_id: str,
        probes: Sequence[Templates],
        enrolled_templates: Sequence[TemplatesByTag],
        *,
        is_renamed: bool,
    ) -> None:
        """Raise RefusalError if `probes` match another id, or do not match any `enrolled_templates`."""
        self._recognizer.refresh()
        scores_by_face = [self._recognizer.gallery.search_probe(probe).scores for probe in probes]
        if not self._allow_similar:
            self._reject_duplicate(person_id, scores_by_face)
        if self._allow_different or not enrolled_templates:
            return
        if any(scores.get(person_id, 0.0) >= MIN_SAME_PERSON_SCORE for scores in scores_by_face):
            return
        if not any(self.is_same_person(probe, enrolled_templates) for probe in probes):
            raise RefusalError(
                "other_person",
                f"{person_id} is enrolled with another face{' and name' if is_renamed else ''};"
                " correct the id, or if it is one person, use --allow-different",
            )

    def is_same_person(self, probe: Templates, reference_templates: Sequence[TemplatesByTag]) -> bool:
        """Return whether `probe` matches any of these references, which need not be in the gallery."""
        return self.compute_score(probe, reference_templates) >= MIN_SAME_PERSON_SCORE

    def compute_score(self, probe: Templates, reference_templates: Sequence[TemplatesByTag]) -> float:
        extractor = self._recognizer.gallery.extractor
        gallery = Gallery(extractor, self._recognizer.gallery.fusions)
        for key, templates in enumerate(reference_templates):
            if extractor.tag in templates:
                gallery.add(key, "reference", deserialize_templates(templates[extractor.tag]))
        return gallery.search_probe(probe).scores.get("reference", 0.0)

    def _reject_duplicate(self, person_id: str, scores_by_face: Sequence[Mapping[str, float]]) -> None:
        other_scores = (
            (score, other_id)
            for scores in scores_by_face
            for other_id, score in scores.items()
            if other_id != person_id
        )
        best_score, best_id = max(other_scores, default=(0.0, ""))
        gallery = self._recognizer.gallery
        rate = DUPLICATE_STRANGER_RATE if gallery.extractor.network else _BUILT_IN_DUPLICATE_STRANGER_RATE
        if best_score >= compute_threshold(len(gallery), rate):
            raise RefusalError(
                "duplicate",
                f"this face is already enrolled as {best_id}; for a look-alike, use --allow-similar",
            )
