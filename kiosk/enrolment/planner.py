"""Turns requests into plans without writing. The store's rule decides what each change may do."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from kiosk.enrolment.faces import Extraction, FacePlanner, FaceSelection
from kiosk.enrolment.merging import check_items, find_released_cards, merge_item_details
from kiosk.enrolment.plan import (
    Action,
    PendingWrite,
    PersonPlan,
    PersonRequest,
    RefusalError,
    RequestItem,
)
from kiosk.enrolment.reporting import create_reports, select_action
from kiosk.store import ChangeResult, ChangeSource, ErasedIdError, Person, PersonState, Store
from kiosk.store.people import HOLDER_DEFAULTS

type ProgressCallback = Callable[[int, int], None]  # the numbers of finished and of all photos


@dataclass(frozen=True, slots=True)
class Snapshot:
    """What the store holds for the people of a batch, by id."""

    people: Mapping[str, Person]
    face_counts: Mapping[str, int]
    file_signatures: frozenset[tuple[str, str]] = frozenset()  # (person id, signature)


class Planner:
    def __init__(
        self,
        store: Store,
        face_planner: FacePlanner,
        snapshot: Snapshot,
        source: ChangeSource,
        *,
        stores_faceless: bool = False,
        skips_expired: bool = False,
    ) -> None:
        """With `stores_faceless`, a new person without a photo waits for a face instead of being refused."""
        self._store = store
        self._face_planner = face_planner
        self._snapshot = snapshot
        self._source = source
        self._stores_faceless = stores_faceless
        self._skips_expired = skips_expired
        self._zone, self._now = store.people.timezone, datetime.now(UTC)
        self._released_cards: frozenset[int] = frozenset()
        self._holders_by_card: dict[int, str] = {}  # cards that this batch assigns

    def plan_requests(
        self, requests: Sequence[PersonRequest], on_progress: ProgressCallback | None = None
    ) -> Iterator[PersonPlan]:
        self._released_cards = find_released_cards(requests, self._snapshot.people)
        requests = [self._check_request(request) for request in requests]
        selected = [[self._needs_extraction(request, item) for item in request.items] for request in requests]
        jobs = [
            (request.person, item)
            for request, flags in zip(requests, selected, strict=True)
            for item, is_selected in zip(request.items, flags, strict=True)
            if is_selected
        ]
        finished_count = 0
        with closing(self._face_planner.extract_faces(jobs)) as results:
            for request, flags in zip(requests, selected, strict=True):
                extractions = [
                    next(results) if is_selected else Extraction(refusal=item.refusal)
                    for item, is_selected in zip(request.items, flags, strict=True)
                ]
                yield self._plan_person(request, extractions)
                if on_progress and any(flags):
                    finished_count += sum(flags)
                    on_progress(finished_count, len(jobs))

    def _check_request(self, request: PersonRequest) -> PersonRequest:
        """Return `request` with the refusals that need no face, and without a leaver's photos."""
        items = check_items(request.person, request.items)
        details = merge_item_details(items, self._zone)
        if request.person in self._snapshot.people:
            if self._source is ChangeSource.LIST and (
                details.get("revoked") or details.get("consent_withdrawn")
            ):
                items = [replace(item, photo=None) for item in items]
        elif refusal := self._find_joiner_refusal(request.person, details, items):
            items = [
                replace(item, refusal=refusal if refusal.reason == "left" else item.refusal or refusal)
                for item in items
            ]
        return replace(request, items=items)

    def _find_joiner_refusal(
        self, person_id: str, details: Mapping[str, Any], items: Sequence[RequestItem]
    ) -> RefusalError | None:
        has_face = any(item.photo or item.candidates for item in items)
        joiner = Person(person_id, valid_until=details.get("valid_until"))
        is_expired = joiner.get_state(self._now, self._zone) is PersonState.EXPIRED
        is_leaver = details.get("revoked") or (is_expired and self._skips_expired)
        if is_leaver and (has_face or self._stores_faceless):
            return RefusalError("left", "has left, and is not enrolled")
        if details.get("consent_withdrawn"):
            return RefusalError("bad_details", "consent: the text means no consent; do not enrol this person")
        if self._source is ChangeSource.LIST and self._store.people.is_erased_id(person_id):
            return RefusalError("erased", str(ErasedIdError(person_id)))
        if not has_face and not self._stores_faceless:
            return RefusalError("no_photo", f"no person is enrolled as {person_id!r}, and no photo is given")
        return None

    def _needs_extraction(self, request: PersonRequest, item: RequestItem) -> bool:
        if item.refusal or not item.photo:
            return bool(item.candidates) and not item.refusal
        is_known = (request.person, item.photo.signature) in self._snapshot.file_signatures
        return not is_known or self._face_planner.is_replacing(request.person)

    def _plan_person(self, request: PersonRequest, extractions: Sequence[Extraction]) -> PersonPlan:
        original = self._snapshot.people.get(request.person)
        base = original or Person(request.person)
        items = [replace(item, refusal=e.refusal) for item, e in zip(request.items, extractions, strict=True)]
        details, result = self._plan_details(base, items)
        if result.errors and not all(item.refusal for item in items):
            reason = "not_stored" if result.errors.keys() == {"card"} else "bad_details"
            refusal = RefusalError(reason, "; ".join(dict.fromkeys(result.errors.values())))
            extractions = [Extraction(refusal=item.refusal or refusal) for item in items]
        is_renamed = bool(base.name) and base.name.casefold() != result.person.name.casefold()
        selection = self._face_planner.select_faces(request.person, items, extractions, is_renamed=is_renamed)
        refusals = [outcome if isinstance(outcome, RefusalError) else None for outcome in selection.outcomes]
        if not original and not selection.faces and (refusal_of_any := next(filter(None, refusals), None)):
            refusals = [item_refusal or refusal_of_any for item_refusal in refusals]
        if selection.is_new_holder or refusals != [item.refusal for item in items]:
            items = [replace(item, refusal=refusal) for item, refusal in zip(items, refusals, strict=True)]
            details, result = self._plan_details(base, items, is_new_holder=selection.is_new_holder)
        if not original and result.errors:
            result = ChangeResult(base, errors=result.errors)
        elif result.person.card is not None:
            self._holders_by_card[result.person.card] = request.person
        had_face = bool(self._snapshot.face_counts.get(request.person))
        action = select_action(original, result, items, selection, had_face, self._now, self._zone)
        reports = create_reports(replace(request, items=items), action, result, selection, details)
        if not original and action in (Action.REFUSE, Action.SKIP):
            return PersonPlan(request.person, action, (), reports)
        write = self._create_write(original, details, result, items, extractions, selection)
        return PersonPlan(request.person, action, result.changes, reports, result.person, write)

    def _plan_details(
        self, base: Person, items: Sequence[RequestItem], *, is_new_holder: bool = False
    ) -> tuple[dict[str, Any], ChangeResult]:
        details = merge_item_details(items, self._zone, base)
        errors = {"row": str(items[0].refusal)} if all(item.refusal for item in items) else {}
        if base.card in self._released_cards and (errors or details.get("card", base.card) == base.card):
            details["card"] = None
        if (holder_id := self._holders_by_card.get(details.get("card") or -1, base.id)) != base.id:
            errors["card"] = f"card {details['card']} belongs to {holder_id}"
        result = self._store.people.plan_record_changes(
            base,
            {**HOLDER_DEFAULTS, **details} if is_new_holder else details,
            source=self._source,
            errors=errors,
            released_cards=self._released_cards,
        )
        return details, result

    def _create_write(
        self,
        original: Person | None,
        details: Mapping[str, Any],
        result: ChangeResult,
        items: Sequence[RequestItem],
        extractions: Sequence[Extraction],
        selection: FaceSelection,
    ) -> PendingWrite | None:
        signatures = {
            extraction.origin: item.photo.signature
            for item, extraction in zip(items, extractions, strict=True)
            if item.photo and item.photo.signature and extraction.origin and not item.refusal
        }
        # An operator who repeats a restriction makes it a manual one, so that is written too.
        if (
            original
            and not (result.changes or selection.faces or signatures)
            and self._source is ChangeSource.LIST
        ):
            return None
        return PendingWrite(
            source=self._source,
            original=original,
            original_face_ids=tuple(self._store.faces.get_origins(result.person.id))
            if selection.faces
            else (),
            details=details,
            errors=result.errors,
            faces=selection.faces,
            signatures_by_origin=signatures,
            replaces_faces=selection.replaces_faces,
            is_new_holder=selection.is_new_holder,
            releases_card=bool(original and original.card in self._released_cards),
        )
