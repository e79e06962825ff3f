"""Enrolled faces, stored as opaque bytes, and the cache of templates extracted from them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kiosk.errors import KioskError
from kiosk.store import vault
from kiosk.store.audit import Action, AuditLog
from kiosk.store.database import Database
from kiosk.store.fleet import FleetState
from kiosk.store.people import PersonRepository

MAX_FACES_PER_PERSON = 20
_DELETE_TEMPLATE = "DELETE FROM templates WHERE face = ? AND tag = ?"


@dataclass(frozen=True, slots=True)
class NewFace:
    data: bytes
    templates: Mapping[str, bytes] = field(default_factory=dict)  # by tag
    origin: str = ""  # a digest of the source image, used to detect a repeated enrolment


@dataclass(frozen=True, slots=True)
class FaceChanges:
    """The changes that update a gallery from an earlier revision to `revision`."""

    revision: int
    added: Mapping[int, str]  # face id to person id
    removed: frozenset[int]  # may include faces that were also added after the earlier revision


class FaceRepository:
    """The stored faces. A face id is never reused, and its data is immutable."""

    def __init__(
        self, database: Database, people: PersonRepository, audit: AuditLog, fleet: FleetState
    ) -> None:
        self._database = database
        self._people = people
        self._audit = audit
        self._fleet = fleet

    def add(
        self, person_id: str, faces: Sequence[NewFace], *, replace: bool = False, note: str = ""
    ) -> list[int]:
        """Store `faces` and return their ids. With `replace`, delete the person's existing faces first."""
        with self._database.transaction():
            subject = self._people.get_subject(person_id)
            self._fleet.mark_changed(subject, faces=True)
            existing_count = len(self.get_origins(person_id))
            if len(faces) + (0 if replace else existing_count) > MAX_FACES_PER_PERSON:
                raise KioskError(
                    f"{person_id}: at most {MAX_FACES_PER_PERSON} faces are stored per person;"
                    " use --replace to delete the existing ones"
                )
            if replace:
                self._database.execute("DELETE FROM faces WHERE subject = ?", subject)
            face_ids = [self._insert_face(subject, face) for face in faces]
            details = {"added": len(faces), "removed": existing_count if replace else 0}
            self._audit.record_change(Action.FACES, subject, details, note)
            return face_ids

    def get_origins(self, person_id: str) -> dict[int, str]:
        """Return the origin of each of a person's faces by face id, oldest first."""
        if not self._people.get(person_id):
            return {}
        sql = "SELECT id, origin FROM faces WHERE subject = ? ORDER BY id"
        return dict(self._database.execute(sql, self._people.get_subject(person_id)))

    def list_file_signatures(self) -> frozenset[tuple[str, str]]:
        """Return (person id, signature) for each face whose image file has a recorded signature."""
        sql = "SELECT people.id, file_signature FROM people JOIN faces USING (subject)"
        return frozenset(self._database.execute(f"{sql} WHERE file_signature != ''"))

    def set_file_signatures(self, person_id: str, signatures_by_origin: Mapping[str, str]) -> None:
        """Record which files hold the person's images, so that an import need not decode them again."""
        for origin, signature in signatures_by_origin.items():
            sql = "UPDATE faces SET file_signature = ? WHERE subject = ? AND origin = ?"
            self._database.execute(sql, signature, self._people.get_subject(person_id), origin)

    def export_faces(self, person_id: str) -> list[NewFace]:
        """Return a person's faces in the form that another store's `add` accepts."""
        return [
            NewFace(self.get_data(face_id) or b"", self.get_templates(face_id), origin)
            for face_id, origin in self.get_origins(person_id).items()
        ]

    def replace_if_changed(self, person_id: str, faces: Sequence[NewFace]) -> None:
        """Replace a person's faces with `faces`, unless their data is identical."""
        stored_data = [self.get_data(face_id) for face_id in self.get_origins(person_id)]
        if [face.data for face in faces] != stored_data:
            self.add(person_id, faces, replace=True)

    def count_by_person(self) -> dict[str, int]:
        """Return the number of faces for each person id."""
        sql = (
            "SELECT id, (SELECT count(*) FROM faces WHERE subject = people.subject) FROM people ORDER BY slot"
        )
        return dict(self._database.execute(sql))

    def get_data(self, face_id: int) -> bytes | None:
        """Return the serialised face, or None if it has been deleted."""
        data: bytes | None = self._database.fetch_value(
            "SELECT data FROM faces JOIN vault USING (slot) WHERE id = ?", face_id
        )
        return data

    def get_changes(self, since_revision: int = 0) -> FaceChanges:
        """Return the changes after `since_revision`; revision 0 is an empty gallery.

        The cost is proportional to the number of changes, and independent of the gallery's size.
        """
        rows = self._database.execute(
            "SELECT revision, face, people.id FROM face_changes LEFT JOIN people USING (subject)"
            " WHERE revision > ? ORDER BY revision",
            since_revision,
        )
        return FaceChanges(
            revision=rows[-1][0] if rows else since_revision,
            added={face_id: person_id for _, face_id, person_id in rows if person_id is not None},
            removed=frozenset(face_id for _, face_id, person_id in rows if person_id is None),
        )

    def get_templates(self, face_id: int) -> dict[str, bytes]:
        sql = "SELECT tag, data FROM templates JOIN vault USING (slot) WHERE face = ?"
        return dict(self._database.execute(sql, face_id))

    def iter_templates(self) -> Iterator[tuple[int, str, bytes]]:
        """Iterate over every (face id, tag, template), without reading the faces' data."""
        return self._database.iter_rows("SELECT face, tag, data FROM templates JOIN vault USING (slot)")

    def cache_templates(self, templates_by_face: Mapping[int, Mapping[str, bytes]]) -> None:
        """Store templates by face id and tag, skipping faces that have been deleted."""
        self._database.run_in_batches(templates_by_face.items(), lambda item: self._write_templates(*item))

    def delete_templates(self, *, keep_tags: Collection[str]) -> None:
        placeholders = ", ".join("?" * len(keep_tags))
        self._database.run_in_batches(
            self._database.execute(
                f"SELECT face, tag FROM templates WHERE tag NOT IN ({placeholders})", *keep_tags
            ),
            lambda row: self._database.execute(_DELETE_TEMPLATE, *row),
        )

    def _write_templates(self, face_id: int, templates: Mapping[str, bytes]) -> None:
        if self._database.fetch_value("SELECT 1 FROM faces WHERE id = ?", face_id):
            for tag, data in templates.items():
                self._database.execute(_DELETE_TEMPLATE, face_id, tag)
                slot = vault.store_bytes(self._database, data)
                self._database.execute("INSERT INTO templates VALUES (?, ?, ?)", face_id, tag, slot)

    def _insert_face(self, subject: bytes, face: NewFace) -> int:
        slot = vault.store_bytes(self._database, face.data)
        sql = "INSERT INTO faces (subject, origin, slot) VALUES (?, ?, ?) RETURNING id"
        face_id = int(self._database.fetch_value(sql, subject, face.origin, slot))
        self._write_templates(face_id, face.templates)
        return face_id
