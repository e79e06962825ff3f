"""Checks of the site and its machine."""

import stat
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from kiosk.bridges.grants import GrantDroppedError
from kiosk.bridges.health import BridgeHealth, BridgeState, read_health
from kiosk.bridges.wiegand import WiegandFormat
from kiosk.config import Config
from kiosk.daemon import control, maintenance
from kiosk.decisions import Mode
from kiosk.doctor.account import DaemonAccount
from kiosk.doctor.findings import CheckStatus, Finding
from kiosk.doctor.policy import check_policy
from kiosk.errors import KioskError
from kiosk.events.channel import Channel
from kiosk.events.schema import State
from kiosk.models import Models
from kiosk.pipeline import create_pipeline
from kiosk.policy.clock import Clock
from kiosk.policy.schedules import get_schedule_windows
from kiosk.runtime.times import format_local_time
from kiosk.store import Person, Store, keys
from kiosk.store.database_files import get_side_files


def check_site(config: Config) -> Iterator[Finding]:
    yield (key_finding := _check_key(config))
    yield (
        _check_store(config)
        if key_finding.status is CheckStatus.OK
        else Finding("store", CheckStatus.SKIPPED, "needs the key")
    )
    if key_finding.status is CheckStatus.OK:
        yield from _check_lockdown(config)
        yield check_policy(config)
    for check in (
        _check_permissions,
        _check_disk,
        _check_clock,
        _check_recognition,
        _check_models,
        _check_events,
        _check_daemon,
    ):
        yield check(config)
    yield from map(_check_bridge, read_health(config))


def _check_key(config: Config) -> Finding:
    key_file = keys.get_key_file(config.store)
    try:
        keys.read_site_keys(key_file)
    except KioskError as error:
        remedy = "run as the key's owner (sudo for the service), or put your copy back with mode 600"
        return Finding("key", CheckStatus.FAILED, str(error), remedy)
    return Finding("key", CheckStatus.OK, str(key_file))


def _check_store(config: Config) -> Finding:
    try:
        with Store.open(config) as store:
            store.check_integrity()
            key_file = keys.get_key_file(config.store)
            key_line = keys.read_keys(key_file).index(store.database.key) + 1
            chain_error, people = store.audit.verify_chain().error_message, store.people.list_all()
            lockouts = store.lockouts.get_active(datetime.now(UTC))
    except KioskError as error:
        return Finding(
            "store",
            CheckStatus.FAILED,
            str(error),
            "use the store's own key, or move it away and `kiosk restore` a backup",
        )
    if chain_error:
        remedy = "move the store away as evidence, then `kiosk restore` a backup"
        return Finding("store", CheckStatus.FAILED, f"the audit log was changed: {chain_error}", remedy)
    if key_line > 1:
        detail = f"the live key is on line {key_line} of {key_file}, which could not be reordered"
        return Finding(
            "store", CheckStatus.WARNING, detail, "delete no line; run `kiosk doctor` as its owner"
        )
    if lockouts:
        subjects = ", ".join(person or "the door" for person in lockouts)
        return Finding(
            "store", CheckStatus.WARNING, f"locked out: {subjects}", "wait, or `kiosk lockout lift`"
        )
    return _check_people(config, people)


def _check_lockdown(config: Config) -> Iterator[Finding]:
    with suppress(KioskError), Store.open(config) as store:  # _check_store reports a store that fails
        if lockdown := store.lockdown.get_active():
            remedy = f"`kiosk door release{' --fleet' if lockdown.scope == 'fleet' else ''}` ends it"
            yield Finding("lockdown", CheckStatus.WARNING, lockdown.describe(store.people.timezone), remedy)


def _check_people(config: Config, people: list[Person]) -> Finding:
    if not people:
        return Finding(
            "store", CheckStatus.WARNING, "intact, but no person is enrolled", "`kiosk enroll PERSON`"
        )
    blockers = [
        (person.id, blocker)
        for person in people
        if not person.revoked and (blocker := _find_access_blocker(config, person))
    ]
    if blockers:
        detail = f"{len(blockers)} of {len(people)} people cannot be granted access: {' '.join(blockers[0])}"
        return Finding(
            "store", CheckStatus.WARNING, detail, "correct that setting, or use `kiosk people set`"
        )
    return Finding("store", CheckStatus.OK, f"intact; {len(people)} enrolled")


def _find_access_blocker(config: Config, person: Person) -> str | None:
    if config.policy.schedules and not get_schedule_windows(person, config.policy):
        return "is in no group of policy.schedules"
    if (osdp := config.bridges.osdp).port:
        if person.card is None:
            return "has no card for bridges.osdp"
        try:
            WiegandFormat(osdp.bits, osdp.facility).encode_card(person.card)
        except GrantDroppedError, KioskError:
            return "has a card that does not fit the bits and facility of bridges.osdp"
    return None


def _check_permissions(config: Config) -> Finding:
    path = config.store.path
    account = DaemonAccount.from_config(config)
    if not path.parent.is_dir():
        return Finding(
            "permissions", CheckStatus.FAILED, f"{path.parent}: no such directory", "check store.path"
        )
    readable_paths = [
        config.site_directory,
        config.file,
        config.models,
        *config.models.glob("*"),
        config.recognition.calibration,
        config.events.secret_key,
        *config.events.client_keys,
        None if account.is_service else keys.get_key_file(config.store),
    ]
    for verb, denied_paths in (
        ("write", account.list_inaccessible([path.parent, path, *get_side_files(path)], "rw")),
        ("read", account.list_inaccessible(filter(None, readable_paths), "r")),
    ):
        if denied_paths:
            detail = f"{account.name} cannot {verb} {', '.join(map(str, denied_paths))}"
            remedy = "run as the store's owner or with sudo; under sudo, give that user access with chown"
            return Finding("permissions", CheckStatus.FAILED, detail, remedy)
    if not path.exists():
        return Finding("permissions", CheckStatus.SKIPPED, "needs the store")
    if path.stat().st_mode & stat.S_IRWXO:
        return Finding(
            "permissions", CheckStatus.FAILED, f"{path} is open to every user", f"chmod 600 {path}"
        )
    return Finding("permissions", CheckStatus.OK, "the store is writable and private")


def _check_disk(config: Config) -> Finding:
    try:
        free_mb = maintenance.get_free_disk_mb(config)
    except OSError as error:
        return Finding("disk", CheckStatus.FAILED, f"{error.filename}: {error.strerror}", "check store.path")
    if free_mb < config.daemon.min_free_mb:
        remedy = "free some space: no access is granted while the disk is full"
        return Finding("disk", CheckStatus.FAILED, f"{free_mb} MB free", remedy)
    return Finding("disk", CheckStatus.OK, f"{free_mb} MB free")


def _check_clock(config: Config) -> Finding:
    now = datetime.now(UTC)
    if Clock(config.policy).is_trusted(now):
        return Finding("clock", CheckStatus.OK, format_local_time(now, config.policy.timezone))
    return Finding(
        "clock",
        CheckStatus.FAILED if config.policy.schedules else CheckStatus.WARNING,
        "not synchronised, so anyone with a schedule or validity dates is refused",
        "`timedatectl set-ntp true`; with a battery-backed clock and no network, set policy.clock: trusted",
    )


def _check_recognition(config: Config) -> Finding:
    settings = config.recognition
    try:
        warning = create_pipeline(settings).warning
    except (KioskError, OSError) as error:
        return Finding("recognition", CheckStatus.FAILED, str(error), "correct the recognition section")
    if config.mode is Mode.DOOR and not settings.liveness:
        detail = "liveness is off, so a photo opens the door"
        return Finding("recognition", CheckStatus.WARNING, detail, "set recognition.liveness: true")
    if warning:
        return Finding("recognition", CheckStatus.WARNING, warning, "`kiosk calibrate`")
    return Finding("recognition", CheckStatus.OK, f"the {settings.scheme} scheme, in {config.mode} mode")


def _check_models(config: Config) -> Finding:
    try:
        models = Models.load(config.models)
    except KioskError as error:
        return Finding("models", CheckStatus.FAILED, str(error), "`kiosk models pull`")
    if not models:
        return Finding(
            "models", CheckStatus.WARNING, "not installed; classical matchers only", "`kiosk models pull`"
        )
    return Finding("models", CheckStatus.OK, f"intact in {config.models}")


def _check_events(config: Config) -> Finding:
    try:
        channel = Channel.from_config(config.events, config.site_directory)
    except KioskError as error:
        return Finding(
            "events", CheckStatus.FAILED, str(error), "correct the events section; see docs/events.md"
        )
    return Finding("events", CheckStatus.OK, f"{channel.endpoint}{' with CURVE' if channel.key_pair else ''}")


def _check_daemon(config: Config) -> Finding:
    try:
        if not control.is_daemon_running(config):
            return Finding("daemon", CheckStatus.SKIPPED, "not running")
        with control.ControlClient(config.daemon.control_socket) as client:
            health = client.health()
    except KioskError as error:
        return Finding(
            "daemon", CheckStatus.FAILED, str(error), "run as the daemon's user, or restart the daemon"
        )
    if health.state is not State.READY or health.detail:
        status = CheckStatus.WARNING if health.state in (State.READY, State.STARTING) else CheckStatus.FAILED
        return Finding("daemon", status, f"{health.state} {health.detail}", "see docs/troubleshooting.md")
    return Finding("daemon", CheckStatus.OK, f"ready, {health.fps:.0f} fps")


def _check_bridge(health: BridgeHealth) -> Finding:
    check, detail = f"{health.bridge} bridge", f"{health.state} {health.detail}".rstrip()
    if health.state is BridgeState.READY:
        return Finding(check, CheckStatus.OK, detail)
    is_broken = health.state in (BridgeState.NO_LINK, BridgeState.SILENT)
    remedy = f"start the daemon and `kiosk bridge {health.bridge}`, and check its wiring or broker"
    return Finding(check, CheckStatus.FAILED if is_broken else CheckStatus.WARNING, detail, remedy)
