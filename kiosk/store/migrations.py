"""The schema. Migration N upgrades a store from version N to N + 1; a released migration never changes."""

MIGRATIONS: list[str] = [
    """
    -- Names, faces, templates and notes are in the vault alone; see vault.py.
    CREATE TABLE vault (slot INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE free_slots (slot INTEGER PRIMARY KEY, size INTEGER);
    CREATE INDEX free_slots_by_size ON free_slots (size);
    CREATE TRIGGER slot_freed AFTER INSERT ON free_slots BEGIN
        UPDATE vault SET data = zeroblob(length(data)) WHERE slot = new.slot;
        UPDATE free_slots SET size = (SELECT length(data) FROM vault WHERE slot = new.slot)
            WHERE slot = new.slot;
    END;

    -- `subject` is a hash of the id and a random salt. Everything else refers to a person by it,
    -- so deleting this one row leaves the audit log whole, and anonymous.
    CREATE TABLE subjects (
        subject BLOB PRIMARY KEY,
        id_bucket INTEGER NOT NULL,
        card_bucket INTEGER,
        slot INTEGER NOT NULL
    ) WITHOUT ROWID;
    CREATE INDEX subjects_by_id ON subjects (id_bucket);
    CREATE INDEX subjects_by_card ON subjects (card_bucket);
    CREATE TRIGGER person_changed AFTER UPDATE OF slot ON subjects BEGIN
        INSERT INTO free_slots (slot) VALUES (old.slot);
    END;
    CREATE TRIGGER person_removed AFTER DELETE ON subjects BEGIN
        INSERT INTO free_slots (slot) VALUES (old.slot);
    END;
    CREATE VIEW people AS SELECT *, record ->> 'person' AS id FROM (
        SELECT *, (SELECT CAST(data AS TEXT) FROM vault WHERE slot = subjects.slot) AS record FROM subjects
    );
    CREATE TABLE erased (subject BLOB PRIMARY KEY) WITHOUT ROWID;

    CREATE TABLE faces (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        subject BLOB NOT NULL REFERENCES subjects (subject) ON DELETE CASCADE,
        origin TEXT NOT NULL,
        slot INTEGER NOT NULL
    );
    CREATE INDEX faces_by_subject ON faces (subject, origin);
    CREATE TABLE templates (
        face INTEGER NOT NULL REFERENCES faces (id) ON DELETE CASCADE,
        tag TEXT NOT NULL,
        slot INTEGER NOT NULL,
        UNIQUE (face, tag)
    );
    CREATE TRIGGER template_removed AFTER DELETE ON templates BEGIN
        INSERT INTO free_slots (slot) VALUES (old.slot);
    END;
    -- The latest change to each face. A removed face has no subject.
    CREATE TABLE face_changes (
        revision INTEGER PRIMARY KEY AUTOINCREMENT,
        face INTEGER NOT NULL UNIQUE,
        subject BLOB
    );
    CREATE TRIGGER face_added AFTER INSERT ON faces BEGIN
        INSERT INTO face_changes (face, subject) VALUES (new.id, new.subject);
    END;
    CREATE TRIGGER face_removed AFTER DELETE ON faces BEGIN
        DELETE FROM face_changes WHERE face = old.id;
        INSERT INTO face_changes (face) VALUES (old.id);
        INSERT INTO free_slots (slot) VALUES (old.slot);
    END;

    CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE lockouts (subject BLOB PRIMARY KEY, strikes_s TEXT NOT NULL, until_s REAL NOT NULL);

    CREATE TABLE audit (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        time_us INTEGER NOT NULL,
        action TEXT NOT NULL,
        subject BLOB,
        outcome TEXT,
        reason TEXT,
        details TEXT NOT NULL,
        note_digest BLOB,
        note_slot INTEGER,
        hash BLOB NOT NULL
    );
    CREATE INDEX audit_by_time ON audit (time_us);
    CREATE INDEX audit_by_action ON audit (action);
    CREATE INDEX audit_by_outcome ON audit (outcome);
    CREATE INDEX audit_by_reason ON audit (reason);
    CREATE INDEX audit_by_subject ON audit (subject) WHERE subject IS NOT NULL;
    CREATE INDEX audit_notes ON audit (subject) WHERE note_slot IS NOT NULL;
    CREATE TRIGGER note_erased AFTER UPDATE OF note_slot ON audit WHEN old.note_slot IS NOT NULL BEGIN
        INSERT INTO free_slots (slot) VALUES (old.note_slot);
    END;
    CREATE TRIGGER note_expired AFTER DELETE ON audit WHEN old.note_slot IS NOT NULL BEGIN
        INSERT INTO free_slots (slot) VALUES (old.note_slot);
    END;
    CREATE VIEW entries AS
        SELECT *, (SELECT CAST(data AS TEXT) FROM vault WHERE slot = note_slot) AS note FROM audit;

    -- Empty unless the site is in a fleet; see fleet.py.
    CREATE TABLE fleet (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE listings (
        key TEXT PRIMARY KEY,
        version INTEGER NOT NULL DEFAULT 0,
        revoked INTEGER NOT NULL DEFAULT 0,
        revocation INTEGER NOT NULL DEFAULT 0,
        held INTEGER NOT NULL DEFAULT 0,
        pending INTEGER NOT NULL DEFAULT 0
    ) WITHOUT ROWID;
    CREATE INDEX listings_by_version ON listings (version);
    CREATE INDEX listings_held ON listings (key) WHERE held;
    CREATE INDEX listings_pending ON listings (held DESC) WHERE pending;
    """,
    """
    ALTER TABLE lockouts RENAME TO live_lockouts;
    CREATE TABLE lockouts (
        subject BLOB NOT NULL,
        replay INTEGER NOT NULL,
        strikes_s TEXT NOT NULL,
        until_s REAL NOT NULL,
        PRIMARY KEY (subject, replay)
    );
    INSERT INTO lockouts SELECT subject, 0, strikes_s, until_s FROM live_lockouts;
    DROP TABLE live_lockouts;
    """,
    """
    ALTER TABLE subjects ADD COLUMN is_visitor INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX subjects_visitors ON subjects (is_visitor) WHERE is_visitor;
    ALTER TABLE faces ADD COLUMN file_signature TEXT NOT NULL DEFAULT '';
    CREATE TABLE derived_keys (key BLOB PRIMARY KEY) WITHOUT ROWID;

    -- See access.py. Version 2 did not record who made a change, so each change after an enrolment counts.
    CREATE TABLE manual_restrictions (
        subject BLOB NOT NULL REFERENCES subjects (subject) ON DELETE CASCADE,
        name TEXT NOT NULL,
        PRIMARY KEY (subject, name)
    ) WITHOUT ROWID;
    INSERT OR IGNORE INTO manual_restrictions
        SELECT subject, key FROM audit CROSS JOIN people USING (subject), json_each(details)
        WHERE action = 'set' AND key IN ('valid_from', 'valid_until') AND record ->> key IS NOT NULL;
    INSERT OR IGNORE INTO manual_restrictions
        SELECT subject, 'group:' || former.value
        FROM audit CROSS JOIN people USING (subject), json_each(details, '$.groups') AS former
        WHERE action IN ('enrol', 'set')
            AND former.value NOT IN (SELECT value FROM json_each(record, '$.groups'));

    -- A door reads the list again, for the fields that version 2 ignored.
    DELETE FROM fleet WHERE name = 'position' AND (SELECT value FROM fleet WHERE name = 'role') = 'door';

    -- A NULL subject is the whole door.
    CREATE TABLE refusals (
        subject BLOB REFERENCES subjects (subject) ON DELETE CASCADE,
        replay INTEGER NOT NULL,
        until_s REAL NOT NULL,
        escalates INTEGER NOT NULL
    );
    CREATE TABLE sightings (
        subject BLOB NOT NULL REFERENCES subjects (subject) ON DELETE CASCADE,
        replay INTEGER NOT NULL,
        time_s REAL NOT NULL,
        PRIMARY KEY (subject, replay)
    ) WITHOUT ROWID;
    INSERT INTO sightings
        SELECT subject, details ->> 'origin' IS NOT 'live', max(time_us) / 1e6
        FROM audit JOIN people USING (subject) WHERE action = 'decision' AND reason != 'spoof' GROUP BY 1, 2;
    """,
]
