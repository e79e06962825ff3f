"""The header spellings of each field, and the test for an unknown column that may affect access."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from enum import StrEnum, auto
from functools import lru_cache

from kiosk.enrolment.wording import Status, classify_status, is_date
from kiosk.runtime.cells import normalize_header

MAX_HEADER_LENGTH = 200


class Field(StrEnum):
    PERSON = auto()
    COLOR = auto()
    DEPTH = auto()
    NAME = auto()
    FIRST_NAME = auto()
    LAST_NAME = auto()
    GROUPS = auto()
    CARD = auto()
    VALID_FROM = auto()
    VALID_UNTIL = auto()
    STATUS = auto()
    ACTIVE = auto()
    REVOKED = auto()
    CONSENT = auto()
    CONSENT_WITHDRAWN = auto()
    IGNORE = auto()


# A list has one column of each. The others may repeat, and then the narrower value holds.
SINGLE_FIELDS = (Field.PERSON, Field.COLOR, Field.DEPTH, Field.NAME, Field.FIRST_NAME, Field.LAST_NAME)

_OWNER = "(employee|empl?|staff|person|personnel|worker)"
_NUMBER = "(id|no|nr|nbr|num|number|code|ref)"
_TERM = "(employment|contract|access|assignment|engagement|service|job|work|validity|badge|card|employee)"
_WHEN = "(date|day|dt|on|at|time|datetime)"
_LEAVING = (
    "(termination|term|leaving|leave|leaver|exit|departure|separation|offboarding|expiry|expiration|end)"
)
_JOINING = "(start|starting|hire|hiring|rehire|join|joining|commencement|entry|begin|onboarding)"

# Patterns for a header without spaces or punctuation. For one of SINGLE_FIELDS, an earlier pattern wins.
_HEADER_PATTERNS = [
    (field, re.compile(pattern))
    for field, pattern in (
        (Field.PERSON, "person"),
        (
            Field.PERSON,
            f"{_OWNER}{_NUMBER}|(personal|pers|mitarbeiter)(nummer|nr)|matricule|personeelsnummer",
        ),
        (Field.PERSON, f"(payroll|user|member|associate|student|hr){_NUMBER}"),
        (Field.PERSON, "id"),
        (Field.PERSON, "employee|username|login"),
        *((Field.COLOR, name) for name in ("color", "colour", "photo", "image")),
        (
            Field.COLOR,
            f"({_OWNER}|badge|profile)?(photo|photograph|image|picture|foto|bild)(file|filename|path)?",
        ),
        (Field.DEPTH, "depth"),
        (Field.NAME, "name"),
        (Field.NAME, "fullname"),
        (Field.NAME, f"{_OWNER}(full)?name"),
        (Field.NAME, "displayname"),
        (Field.FIRST_NAME, "(first|given|fore)names?|vorname|prénom"),
        (Field.LAST_NAME, "(last|family|sur)name|nachname"),
        (Field.GROUPS, "(access|door|security)?groups?|(zutritts)?gruppen?"),
        (
            Field.CARD,
            f"(access|key|door|rfid|prox)?(card|badge|fob){_NUMBER}?|rfid|(karten|ausweis)(nummer|nr)",
        ),
        (
            Field.VALID_FROM,
            f"(valid|access|active|employed|effective|contract)(from|since){_WHEN}?|startson|notbefore"
            f"|{_TERM}?(starts?|begins?|started|hired|joined){_WHEN}?|{_TERM}?{_JOINING}{_WHEN}|doj"
            f"|date(of)?({_JOINING}|hired|joined|started|from)|(startof|firstday(of)?){_TERM}|first(working)?day"
            "|fromdate|eintritt(sdatum)?|vertragsbeginn|gültig(ab|von)|dated(edébut|entrée)|fechade(alta|inicio)",
        ),
        (
            Field.VALID_UNTIL,
            f"(valid|access|active|employed|effective|contract)?(until|till|thru|through){_WHEN}?|notafter"
            f"|(valid|access|active|employed|effective|contract|date)to{_WHEN}?|todate"
            f"|{_TERM}?(ends?|finish|expiry|expires?|expiration){_WHEN}?|endof{_TERM}{_WHEN}?"
            f"|({_TERM}|actual|planned|expected)?{_LEAVING}(effective)?{_WHEN}"
            f"|date(of)?({_LEAVING}|left|terminated)"
            f"|(left|terminated|leaves){_WHEN}"
            f"|(last|final)(working|work)?(day|date)(worked|(of|at)?{_TERM})?|lwd"
            "|austritt(sdatum)?|vertragsende|enddatum|einddatum|gültigbis|datede(fin|sortie)|fechade(baja|fin)",
        ),
        (Field.STATUS, f"({_OWNER}|{_TERM}|account|user|hr|current|active)?status|statut"),
        (Field.ACTIVE, f"(is|still|currently|account|{_OWNER})?(active|enabled|employed)(flag)?|aktiv|actif"),
        (
            Field.REVOKED,
            "(is|has|access)?(revoked|terminated|inactive|blocked|suspended|leaver|left|deactivated|banned)(flag)?"
            f"|(revoked|revocation){_WHEN}|termination|gesperrt|ausgeschieden",
        ),
        (
            Field.CONSENT,
            f"(has|dateof)?(biometrics?|gdpr|face|facerecognition)?consent(ed)?(form)?"
            f"(given|signed|received|obtained|recorded|status)?{_WHEN}?|einwilligung|consentement",
        ),
        (
            Field.CONSENT_WITHDRAWN,
            f"(consent(withdrawn|withdrawal|revoked)|withdrawnconsent|opt(ed)?out){_WHEN}?",
        ),
    )
]
_FORMAT_HINT_PATTERN = re.compile(
    r"[(\[](y/n|yes/no|true/false|optional|required|if any|if applicable|"
    r"[dmy]{1,4}([-/.][dmy]{1,4}){2}|s)[)\]]"
)
_ACCESS_WORD_PATTERN = re.compile(
    r"_(end|ends|ended|ending|until|till|exp|expir\w*?|termin\w*?|term|leav\w*?|left|exit\w*?|depart(ed|ure|ing)"
    r"|resign\w*?|retire\w*?|offboard\w*?|separat\w*?|dismiss\w*?|(last|final)_(\w+_)?day|valid\w*?|start\w*?"
    r"|status|(in|de)?activ(e|ated?|ation)|(en|dis)abled?|revo[kc]\w*?|block\w*?|suspen\w*?|bann?(ed)?|barred"
    r"|locked|deleted|archived|cancel\w*?|consent\w*?|withdraw\w*?|opt(ed)?_?(in|out)|gdpr|agreed|access|allowed"
    r"|authori[sz]ed|permi(tted|ssions?)|denied|employed|groups?|cards?|badge|fob)_"
)
_UNRELATED_WORD_PATTERN = re.compile(
    r"_(\w*birth\w*|dob|born|geburts\w*|anniversary|marital|tax|pension|salary|pay|bonus|age|blood|ethnic\w*"
    r"|veteran|annual|sick|holidays?|vacation|balance|marketing|newsletter|review\w*|appraisal|training|last_log_?[io]n"
    r"|created|updated|modified|exported|printed|taken|captured|(?<=^_)timestamp|probation|promot\w*|reason)_"
)
_COMMON_HEADERS = (
    "valid_until",
    "valid_from",
    "end_date",
    "expires",
    "expiry",
    "consent",
    "status",
    "revoked",
)


@lru_cache(maxsize=4096)
def match_header(header: str) -> tuple[Field, int] | None:
    """Return the field that `header` names, and its rank (lower wins), or None if it is unknown."""
    if len(header) > MAX_HEADER_LENGTH:
        return None
    compact = normalize_header(_FORMAT_HINT_PATTERN.sub("", header.lower()).replace("#", "no")).replace(
        "_", ""
    )
    for rank, (field, pattern) in enumerate(_HEADER_PATTERNS):
        if pattern.fullmatch(compact):
            return field, rank
    return None


def explain_access_risk(header: str, values: Sequence[str]) -> str | None:
    """Return why an unknown column with the distinct `values` may affect access, or None if it cannot."""
    name = normalize_header(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header[:MAX_HEADER_LENGTH]))
    if _UNRELATED_WORD_PATTERN.search(f"_{name}_"):
        return None
    if _ACCESS_WORD_PATTERN.search(f"_{name}_") or get_close_matches(name, _COMMON_HEADERS, 1, 0.82):
        return "looks as if it affects access"
    # A number may be anything, such as a salary, but a nameless column of serial dates has nothing else.
    are_serials = not header and values and all(map(is_date, values))
    if are_serials or any(
        re.search(r"\d\D+\d+\D+\d|[a-z]", value, re.I) and is_date(value) for value in values
    ):
        return "holds dates"
    statuses = {classify_status(value) for value in values if len(value) > 4}
    if Status.INACTIVE in statuses and (not header or None not in statuses):
        return "marks people as leavers"
    return None
