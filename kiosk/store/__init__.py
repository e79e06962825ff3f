"""People, faces and the audit log, in one encrypted file. No other package writes SQL against it."""

from kiosk.store.access import diff_people, merge_changes
from kiosk.store.changes import ChangeResult, ChangeSource, Effect, FieldChange, RevisionConflictError
from kiosk.store.database import StoreError
from kiosk.store.erased_ids import ErasedIdError
from kiosk.store.faces import MAX_FACES_PER_PERSON, FaceChanges, NewFace
from kiosk.store.person import Person, PersonState
from kiosk.store.store import Store

__all__ = [
    "MAX_FACES_PER_PERSON",
    "ChangeResult",
    "ChangeSource",
    "Effect",
    "ErasedIdError",
    "FaceChanges",
    "FieldChange",
    "NewFace",
    "Person",
    "PersonState",
    "RevisionConflictError",
    "Store",
    "StoreError",
    "diff_people",
    "merge_changes",
]
