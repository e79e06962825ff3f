from kiosk.daemon.settings_log import record_settings
from tests.support.sites import Site


def test_each_edit_is_logged_once_with_its_new_value(tmp_path):
    def record_changes(**settings):
        site.update_config(**settings)
        with site.open_store() as store:
            entry_count = store.audit.verify_chain().entry_count
            record_settings(site.config, store)
            entries = list(store.audit.iter_entries())[entry_count:]
        return [{key: value for key, value in entry.details.items() if "." in key} for entry in entries]

    site, days = Site(tmp_path / "site"), ["2027-12-24", "2027-12-25"]
    assert record_changes(log={"level": "debug"}) == []
    assert record_changes(recognition={"liveness": False}) == [{"recognition.liveness": False}]
    assert record_changes(policy={"schedules": {"staff": "always"}, "holidays": days}) == [
        {"policy.holidays": days, "policy.schedules.staff": ["always"]}
    ]
    assert record_changes(policy={"schedules": {"staff": ["Always"]}, "holidays": days[::-1]}) == []
    assert record_changes(policy={"timezone": "Asia/Seoul"}, recognition={}) == [
        {
            "policy.holidays": [],
            "policy.schedules.staff": None,
            "policy.timezone": "Asia/Seoul",
            "recognition.liveness": True,
        }
    ]
