"""Classifies the words in which people record consent, employment status, yes and no."""

import re
from contextlib import suppress
from enum import StrEnum, auto

from kiosk.enrolment.dates import AmbiguousDateError, parse_date_cell
from kiosk.errors import KioskError
from kiosk.runtime.cells import MAX_CELL_LENGTH, normalize_header


def split_phrases(text: str) -> frozenset[str]:
    """Return the comma-separated phrases of `text`, each normalised by `normalize_header`."""
    return frozenset(map(normalize_header, text.split(",")))


_YES = split_phrases("yes, y, true, t, 1, ja, j, wahr, oui, vrai, sí, si, sim")
_NO = split_phrases("no, n, false, f, 0, nein, falsch, non, faux, não, nee")
_TICKS = frozenset("✓✔☑✅☒")
_CROSSES = frozenset("✗✘❌☐")

_ACTIVE = split_phrases(
    "active, a, current, employed, employee, current employee, active employee, working, enabled, valid,"
    "hired, new, new hire, starter, new starter, joiner, onboarding, probation, on probation, probationary,"
    "permanent, full time, part time, fixed term, temporary, temp, casual, contract, contractor, intern,"
    "apprentice, staff, aktiv, actif, activo, actief"
)
_INACTIVE = split_phrases(
    "inactive, in active, not active, i, terminated, termed, term, left, has left, leaver, former,"
    "former employee, ex, ex employee, resigned, quit, retired, dismissed, fired, laid off, redundant,"
    "separated, departed, exited, offboarded, ended, contract ended, expired, deceased, not employed,"
    "no longer employed, suspended, garden leave, gardening leave, disabled, deactivated, revoked, blocked,"
    "locked, banned, barred, denied, withdrawn, cancelled, canceled, archived, deleted, removed, inaktiv,"
    "ausgetreten, ausgeschieden, gesperrt, inactif, inactivo, baja, uit dienst"
)
_LEAVING = split_phrases("leaving, notice, on notice, serving notice, notice period, resigning, gekündigt")

_CONSENT_WORDS = split_phrases(
    "yes, y, true, ja, oui, sí, si, ok, okay, signed, esigned, agreed, agrees, agree, given, gave, granted,"
    "consented, consents, accepted, approved, confirmed, obtained, received, recorded, provided, completed,"
    "renewed, optedin, onfile, onpaper, inwriting, written, verbal, verbally, erteilt, unterschrieben,"
    "signé"
)
_NEUTRAL_WORDS = split_phrases(
    "consent, form, forms, paper, agreement, contract, policy, notice, privacy, gdpr, bipa, biometric,"
    "biometrics, face, recognition, photo, release, signature, explicit, electronic, electronically,"
    "digital, digitally, e, mail, email, online, web, portal, app, console, docusign, letter, scan,"
    "scanned, copy, document, doc, pdf, file, filed, ref, reference, number, nr, version, v, see, dated,"
    "date, has, have, was, is, the, a, an, and, on, in, at, by, via, with, to, of, for, per, person, hr,"
    "reception, desk, office, manager, employee, staff, induction, onboarding, enrolment, enrollment, am,"
    "pm, utc, st, nd, rd, th, jan, january, feb, february, mar, march, apr, april, may, jun, june, jul,"
    "july, aug, august, sep, sept, september, oct, october, nov, november, dec, december"
)
_WITHDRAWAL = (
    r"(withdr[ae]w(n|s|al)?|revo(ked|kes|cation)|re(scind|tract|ject)ed|refus(ed|es|al)|declin(ed|es)|denied"
    r"|object(ed|s|ion)|opt(ed|s)?_?out|cancell?ed|widerrufen|abgelehnt|retiré|refusé)"
)
# "No objection" and "may be withdrawn at any time" are neither consent nor its withdrawal.
_UNCLEAR_PATTERN = re.compile(rf"_((no|not|never|without|be|until|unless|to|can|may)_{_WITHDRAWAL}|not_yet)_")
_REFUSAL_PATTERN = re.compile(
    rf"_({_WITHDRAWAL}|(no|not|never|t|longer)_(been_)?(consent(s|ed)?|agreed?|sign(ed)?|given?|granted))_"
    r"|^_(no|nein|non|never|false)_([0-9_]*)$"
)
_REFERENCE_PATTERN = re.compile(r"\bno(\.\s?|\s?#\s?|\s)(?=\d+(?![-/.]?\d))", re.IGNORECASE)  # No. 4711
_WITNESS_PATTERN = re.compile(r"\b(?:by|with)(?: [A-Z][a-z]*\.?){1,3}(?!\w)")  # by J. Doe
_DATE_PATTERN = re.compile(r"\d[-/.]\d\d?[-/.]\d|\d(st|nd|rd|th)?[ -][a-z]{3,9},?[ -]\d\d|[a-z] \d\d?, \d{4}")


class Status(StrEnum):
    ACTIVE = auto()
    INACTIVE = auto()
    LEAVING = auto()  # active until an end date, which is required


class Consent(StrEnum):
    GIVEN = auto()
    REFUSED = auto()  # or withdrawn
    UNCLEAR = auto()


def parse_boolean(text: str) -> bool | None:
    """Return the value of a yes or a no, or None for any other text. `x` is a tick."""
    word, symbol = normalize_header(text), text.rstrip("\ufe0f")
    if "?" in text:
        return None
    if word in _YES or word == "x" or symbol in _TICKS:
        return True
    return False if word in _NO or symbol in _CROSSES else None


def classify_status(text: str) -> Status | None:
    """Return the status that `text` names, or None. Yes and no depend on the column, so they give None."""
    phrase = "" if "?" in text else normalize_header(text)
    if phrase in _ACTIVE or (phrase.startswith("active_") and phrase[7:] in _ACTIVE):
        return Status.ACTIVE
    if phrase in _LEAVING:
        return Status.LEAVING
    first_word = phrase.partition("_")[0]  # "Terminated - voluntary", "Left 2027-01-05"
    is_inactive = phrase in _INACTIVE or (len(first_word) > 3 and first_word in _INACTIVE - {"term"})
    return Status.INACTIVE if is_inactive else None


def classify_consent(text: str) -> Consent:
    """Return GIVEN only if `text` affirms or dates consent, and has no word that could qualify it."""
    if (answer := parse_boolean(text)) is not None:
        return Consent.GIVEN if answer else Consent.REFUSED
    text = " ".join(text[:MAX_CELL_LENGTH].split())
    text = _REFERENCE_PATTERN.sub("number ", text)
    phrase = f"_{normalize_header(text)}_"
    if _REFUSAL_PATTERN.search(_UNCLEAR_PATTERN.sub("_unclear_", phrase)):
        return Consent.REFUSED
    if "?" in text or _CROSSES.intersection(text) or re.search(r"_(no|not|mistake|error|nobody)_", phrase):
        return Consent.UNCLEAR
    phrase = normalize_header(_WITNESS_PATTERN.sub(" ", text))
    phrase = re.sub(r"opt(?:ed)?_in|on_file|on_paper|in_writing", _join_words, phrase)
    # A single letter next to digits is part of a reference, such as A17.
    words = set(re.findall(r"[^\W\d_]+", re.sub(r"(?<![^_\d])[a-z](?=_?\d)", "", phrase)))
    is_affirmed = bool(words & _CONSENT_WORDS or _DATE_PATTERN.search(text.lower())) or is_date(text)
    return Consent.GIVEN if is_affirmed and words <= _CONSENT_WORDS | _NEUTRAL_WORDS else Consent.UNCLEAR


def is_date(text: str) -> bool:
    """Return whether the cell `text` is a date, even an ambiguous one."""
    with suppress(KioskError):
        try:
            return bool(parse_date_cell(text))
        except AmbiguousDateError:
            return True
    return False


def _join_words(match: re.Match[str]) -> str:
    return match[0].replace("opt_", "opted_").replace("_", "")
