"""Checks that the saved policy is in force, and that its groups match people's groups."""

from kiosk.config import Config
from kiosk.daemon import control
from kiosk.daemon.settings_log import diff_settings
from kiosk.doctor.findings import CheckStatus, Finding
from kiosk.errors import KioskError
from kiosk.policy.advice import describe_unknown_groups, list_policy_groups, suggest_group
from kiosk.policy.schedules import EVERYONE_GROUP
from kiosk.store import Store


def check_policy(config: Config) -> Finding:
    try:
        with Store.open(config) as store:
            unapplied_keys = diff_settings(config, store) if control.is_daemon_running(config) else {}
            group_warnings = _list_group_warnings(config, store)
    except KioskError:
        return Finding("policy", CheckStatus.SKIPPED, "needs the store and the daemon's socket")
    if unapplied_keys:
        detail = f"saved, but not in force in the running daemon: {', '.join(unapplied_keys)}"
        return Finding("policy", CheckStatus.WARNING, detail, "`systemctl reload kiosk`, or send SIGHUP")
    if group_warnings:
        remedy = "correct policy.schedules, or use `kiosk people set`"
        return Finding("policy", CheckStatus.WARNING, "; ".join(group_warnings), remedy)
    if not config.policy.schedules:
        return Finding("policy", CheckStatus.OK, "this site sets no schedule")
    return Finding("policy", CheckStatus.OK, f"schedules for {', '.join(config.policy.schedules)}")


def _list_group_warnings(config: Config, store: Store) -> list[str]:
    """Report each group of the policy that has no member, and each other group with a similar name."""
    people = store.people.list_all()
    member_groups = {group for person in people for group in person.groups}
    policy_groups = list_policy_groups(config.policy, store.fleet)
    # A staff list may have many groups that the policy does not use, so only similar names are reported.
    similar_groups = [group for group in member_groups if suggest_group(group, policy_groups)]
    empty_groups = policy_groups - member_groups - {EVERYONE_GROUP} if people else set()
    return describe_unknown_groups(similar_groups, config.policy, store.fleet) + [
        f"nobody is in the policy's group {group!r}{suggest_group(group, member_groups - policy_groups)}"
        for group in sorted(empty_groups)
    ]
