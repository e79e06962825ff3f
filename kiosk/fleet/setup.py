"""Creating a fleet, changing its doors or keys, joining and leaving. None of these needs a server."""

import re
import secrets
import ssl
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from kiosk.errors import KioskError
from kiosk.fleet.files import commit_with_files
from kiosk.fleet.keys import Credential, MessageCipher
from kiosk.fleet.lock import acquire_site_lock
from kiosk.fleet.replica import Replica
from kiosk.fleet.servers import ServerAddress, create_certificate
from kiosk.policy.fleet import LAST_SYNC_KEY, Timestamp
from kiosk.policy.schedules import EVERYONE_GROUP
from kiosk.runtime.names import NAME_PATTERN
from kiosk.store import Person, Store
from kiosk.store.audit import Action
from kiosk.store.fleet import POSITION_KEY, Member, Role

ADMIN_NAME = "admin"
MAX_DOORS = 5000
_MAX_CREDENTIAL_BYTES = 20_000


def create_fleet(
    store: Store, output_directory: Path, servers: Sequence[str], door_specs: Sequence[str]
) -> list[Path]:
    """Make this site administer a new fleet whose list is its people, and return the files written."""
    credential = _generate_admin_credential(secrets.token_hex(8), servers)
    members = {credential.member: Member(name=ADMIN_NAME, groups=(EVERYONE_GROUP,))}
    doors = _parse_doors(door_specs, members)
    _require_no_fleet(store)
    _require_empty_directory(output_directory)
    with commit_with_files(store, output_directory, credential, members | doors, doors) as paths:
        _require_no_fleet(store)
        _set_membership(store, Role.ADMIN, credential, "join")
        store.fleet.set_value(LAST_SYNC_KEY, Timestamp.now().model_dump_json())
        store.fleet.update_rules(members=members)
        store.fleet.mark_people_pending()
        _change_doors(store, "add", doors)
    return paths


def add_doors(store: Store, output_directory: Path, door_specs: Sequence[str]) -> list[Path]:
    """Add a door for each NAME or NAME=GROUP,GROUP. Write their credentials and the servers' new files."""
    credential, members = require_admin(store), store.fleet.rules.members
    doors = _parse_doors(door_specs, members)
    with commit_with_files(store, output_directory, credential, members | doors, doors) as paths:
        _change_doors(store, "add", doors)
    return paths


def write_files(store: Store, output_directory: Path, door_names: Sequence[str]) -> list[Path]:
    """Write the servers' files again, and the credentials of `door_names`."""
    credential, members = require_admin(store), store.fleet.rules.members
    door_ids = list(dict.fromkeys(_find_door(store, name) for name in door_names))
    if credential.member in door_ids:
        raise KioskError("the administering site's credential never leaves its store")
    with commit_with_files(store, output_directory, credential, members, door_ids) as paths:
        details = {"change": "files", "names": [members[door_id].name for door_id in door_ids]}
        store.audit.record_change(Action.FLEET, details=details)
    return paths


def set_door_groups(store: Store, name: str, groups: str) -> None:
    with store.transaction():
        _change_doors(store, "set", _copy_door(store, name, groups=_parse_groups(groups)))


def remove_door(store: Store, output_directory: Path, name: str) -> list[Path]:
    if name.lower() == ADMIN_NAME:
        raise KioskError("the administering site cannot be removed")
    doors = _copy_door(store, name, removed=True)
    members = store.fleet.rules.members | doors
    with commit_with_files(store, output_directory, require_admin(store), members) as paths:
        _change_doors(store, "remove", doors)
    return paths


def reissue_list(store: Store) -> None:
    """Make this site's list authoritative, even at doors that have a later version."""
    with store.transaction():
        require_admin(store)
        store.audit.record_change(Action.FLEET, details={"change": "reissue"})
        store.fleet.update_rules(floor=store.fleet.get_next_version())
        store.fleet.mark_all_pending()


def rotate_keys(store: Store, output_directory: Path, servers: Sequence[str]) -> list[Path]:
    """Replace all keys, and keep the doors and the list. If `servers` is empty, keep the current ones."""
    with acquire_site_lock(store):
        old_credential, members = require_admin(store), store.fleet.rules.members
        credential = _generate_admin_credential(old_credential.member, servers or old_credential.servers)
        _require_empty_directory(output_directory)
        with commit_with_files(store, output_directory, credential, members, _list_door_ids(store)) as paths:
            _set_membership(store, Role.ADMIN, credential, "rekey")
    return paths


def leave_fleet(store: Store) -> None:
    """End the membership. The administering site keeps its people.

    A door erases its people, because no revocation could reach it afterwards.
    """
    with acquire_site_lock(store):
        name, actor = Credential.load(store.fleet).name, store.audit.actor
        if store.fleet.role is Role.DOOR:
            Replica(store).erase_all_people()
            store.audit.actor = actor
        with store.transaction():
            if store.fleet.role is Role.ADMIN and (door_count := len(_list_door_ids(store))):
                raise KioskError(
                    f"this site still administers {door_count} door(s); `kiosk fleet remove-door` them first"
                )
            if store.fleet.role is Role.ADMIN and store.fleet.rules.lockdown:
                raise KioskError("the fleet is locked down; run `kiosk door release --fleet` first")
            store.audit.record_change(Action.FLEET, details={"change": "leave", "name": name})
            store.fleet.clear_membership()
        store.finalize_erasure()


def join_fleet(store: Store, credential_file: Path) -> Credential:
    credential = _read_credential(credential_file)
    with acquire_site_lock(store), store.transaction():
        if store.fleet.role is Role.ADMIN:
            raise KioskError("this site already administers a fleet; join from a new site")
        if store.fleet.role:
            current = Credential.load(store.fleet)
            # A door keeps its list as a new member of the same fleet, or as the same member with new keys.
            if current.list_verifier != credential.list_verifier and current.member != credential.member:
                raise KioskError(
                    f"this site is already in a fleet, as {current.name}, and {credential_file} was not"
                    " issued for it; to change fleets, run `kiosk fleet leave` first"
                )
        elif len(store.people):
            raise KioskError(
                "this site has locally enrolled people, whom the fleet could not revoke; join from a new site"
            )
        _set_membership(store, Role.DOOR, credential, "join")
    return credential


def require_admin(store: Store) -> Credential:
    """Return this site's credential, or raise KioskError unless it is the administering site."""
    credential = Credential.load(store.fleet)
    if store.fleet.role is not Role.ADMIN:
        raise KioskError("this site is one of the fleet's doors; run the command at the administering site")
    return credential


def _read_credential(path: Path) -> Credential:
    with path.open("rb") as stream:
        text = stream.read(_MAX_CREDENTIAL_BYTES).decode("utf-8-sig", errors="replace")
    try:
        credential = Credential.model_validate_json(text)
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=credential.certificate)
    except (ValueError, TypeError, ssl.SSLError) as error:
        if isinstance(error, ValidationError) and error.errors()[0]["loc"] == ("version",):
            raise KioskError(f"{path}: its version is newer than this kiosk reads; upgrade kiosk") from None
        raise KioskError(f"{path}: not a door's credential as `kiosk fleet init` writes it") from None
    return credential


def _set_membership(store: Store, role: Role, credential: Credential, change: str) -> None:
    store.fleet.set_value("role", role)
    store.fleet.set_value("member", credential.member)
    store.fleet.set_value("credential", credential.model_dump_json())
    store.fleet.set_value(POSITION_KEY, "0")
    store.audit.record_change(Action.FLEET, details={"change": change, "name": credential.name})


def _generate_admin_credential(member_id: str, servers: Sequence[str]) -> Credential:
    addresses = [ServerAddress.parse(server) for server in servers]
    if len(addresses) not in (1, 3) or len(set(addresses)) != len(addresses):
        raise KioskError("pass --server once, or three times with distinct addresses for a cluster")
    secret = secrets.token_bytes(32)
    list_cipher = MessageCipher.from_secret(secret, "list")
    return Credential(
        member=member_id,
        name=ADMIN_NAME,
        servers=tuple(map(str, addresses)),
        certificate=create_certificate(secret, addresses),
        secret=secret,
        list_key=list_cipher.encryption_key,
        list_verifier=list_cipher.verification_key.public_bytes_raw(),
    )


def _list_door_ids(store: Store) -> list[str]:
    """Return the member ids of the current doors, without the administering site."""
    members = store.fleet.rules.members
    return [member_id for member_id, door in members.items() if not door.removed and door.name != ADMIN_NAME]


def _require_no_fleet(store: Store) -> None:
    if store.fleet.role:
        raise KioskError("this site is already in a fleet; see `kiosk fleet rekey` and `leave`")


def _require_empty_directory(directory: Path) -> None:
    if directory.is_dir() and any(directory.iterdir()):
        raise KioskError(f"{directory}: is not empty; pass a new directory")


def _find_door(store: Store, name: str) -> str:
    """Return the member id of the door `name`."""
    require_admin(store)
    for member_id, door in store.fleet.rules.members.items():
        if door.name.lower() == name.lower() and not door.removed:
            return member_id
    raise KioskError(f"the fleet has no door named {name!r}; see `kiosk fleet status`")


def _copy_door(store: Store, name: str, **fields: object) -> dict[str, Member]:
    member_id = _find_door(store, name)
    return {member_id: store.fleet.rules.members[member_id].model_copy(update=fields)}


def _change_doors(store: Store, change: str, doors: dict[str, Member]) -> None:
    members = store.fleet.rules.members
    store.fleet.update_rules(members=members | doors)
    for member_id, door in doors.items():
        details: dict[str, object] = {"change": change, "name": door.name, "groups": door.groups}
        if change == "set":
            details["old_groups"] = members[member_id].groups
        store.audit.record_change(Action.FLEET, details=details)


def _parse_doors(door_specs: Sequence[str], members: dict[str, Member]) -> dict[str, Member]:
    """Return a door for each NAME or NAME=GROUP,GROUP, by a new member id."""
    used_names = {door.name.lower() for door in members.values() if not door.removed}
    if len(used_names) + len(door_specs) > MAX_DOORS:
        raise KioskError(f"a fleet has at most {MAX_DOORS} doors")
    doors = {}
    for door_spec in door_specs:
        name, separator, groups = (part.strip() for part in door_spec.partition("="))
        if not re.fullmatch(NAME_PATTERN, name):
            raise KioskError(
                f"{door_spec!r}: a door's name is up to 64 letters, digits, dashes and underscores"
            )
        if name.lower() in used_names:
            raise KioskError(f"the fleet already has a door named {name}")
        used_names.add(name.lower())
        door_groups = _parse_groups(groups if separator else EVERYONE_GROUP)
        doors[secrets.token_hex(8)] = Member(name=name, groups=door_groups)
    return doors


def _parse_groups(text: str) -> tuple[str, ...]:
    # Person validates and normalises group names.
    if groups := Person("a door", groups=tuple(re.split("[,;]", text))).groups:
        return groups
    raise KioskError(f"specify the groups that may use the door, or `{EVERYONE_GROUP}`")
