"""A 0.1.0 configuration with every key, and one with the keys that 0.2.0 added."""

import pytest

from kiosk.config import load_config


def flatten_settings(settings, prefix=""):
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from flatten_settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def test_every_key_keeps_its_value(release_directory):
    expected = {
        "version": 1,
        "terminal": "lab_2-north",
        "mode": "monitor",
        "models": f"{release_directory}/weights",
        "camera.serial": "012345678901",
        "camera.width": 848,
        "camera.height": 600,
        "camera.fps": 15,
        "camera.rotation_deg": 270,
        "recognition.stranger_rate": 0.05,
        "recognition.scheme": "built-in",
        "recognition.calibration": f"{release_directory}/calibration.json",
        "recognition.liveness": False,
        "recognition.max_distance_m": 2.25,
        "policy.timezone": "Europe/Berlin",
        "policy.schedules.büro": ["mon-fri 07:00-19:00", "sat,holiday 22:30-02:00"],
        "policy.schedules.security": ["always"],
        "policy.holidays": ["2026-12-25", "2027-01-01"],
        "policy.clock": "trusted",
        "policy.lockout.spoofs": 3,
        "policy.lockout.failures": 20,
        "policy.lockout.within_s": 120,
        "policy.lockout.duration_s": 900,
        "events.endpoint": "tcp://127.0.0.1:5556",
        "events.secret_key": f"{release_directory}/events/door.key_secret",
        "events.client_keys": [f"{release_directory}/events/lock.key"],
        "events.grant_life_s": 5,
        "events.heartbeat_s": 0.5,
        "daemon.source": "sim:visit:1",
        "daemon.control_socket": f"{release_directory}/run/daemon.sock",
        "daemon.stall_s": 2.5,
        "daemon.min_free_mb": 200,
        "web.port": 8443,
        "web.host": "192.0.2.10",
        "web.names": ["door.example.org"],
        "web.certificate": f"{release_directory}/tls/console.crt",
        "web.key_file": f"{release_directory}/tls/console.key",
        "bridges.relay.chip": "/dev/gpiochip4",
        "bridges.relay.line": 17,
        "bridges.relay.active_low": True,
        "bridges.relay.pulse_s": 1.5,
        "bridges.osdp.port": "/dev/ttyUSB1",
        "bridges.osdp.baud": 115200,
        "bridges.osdp.address": 5,
        "bridges.osdp.key_file": f"{release_directory}/secrets/reader.key",
        "bridges.osdp.bits": 37,
        "bridges.osdp.facility": "in_card",
        "bridges.mqtt.host": "broker.example.org",
        "bridges.mqtt.port": 8884,
        "bridges.mqtt.tls": True,
        "bridges.mqtt.ca_file": f"{release_directory}/tls/broker-ca.crt",
        "bridges.mqtt.username": "tür-01",
        "bridges.mqtt.password_file": f"{release_directory}/secrets/broker.password",
        "bridges.mqtt.topic": "site/doors",
        "bridges.mqtt.discovery": False,
        "bridges.mqtt.discovery_topic": "discovery",
        "fleet.max_offline_hours": 12.5,
        "fleet.audit_mb": 500,
        "store.path": f"{release_directory}/data/people.db",
        "store.key_file": f"{release_directory}/secrets/people.key",
        "audit.retention_days": 90,
        "log.level": "debug",
        "log.format": "json",
    }
    actual = dict(flatten_settings(load_config(release_directory / "every-key.yaml").model_dump(mode="json")))
    actual["policy.holidays"].sort()
    assert {key: actual[key] for key in expected} == expected


@pytest.mark.parametrize("release", ["0.2.0"])
def test_new_keys_keep_their_values(release_directory):
    expected = {
        "camera.width": 1920,
        "camera.height": 1200,
        "policy.escalation.spoofs": 2,
        "policy.escalation.failures": 12,
        "policy.escalation.within_s": 90.5,
        "events.alerts": ["revoked", "expired", "unknown", "spoof", "repeated_refusals", "repeated_spoofs"],
        "daemon.source": "rtsp://camera.example.org/stream",
        "bridges.osdp.operator_card": 9999,
        "bridges.mqtt.remote_unlock": True,
        "bridges.webhook.url": "https://hooks.example.org/door?site=1",
        "bridges.webhook.events": ["status", "alert", "departed", "arrived", "denied", "granted"],
        "bridges.webhook.secret_file": f"{release_directory}/secrets/hook.secret",
        "bridges.webhook.ca_file": f"{release_directory}/tls/hook-ca.crt",
        "bridges.webhook.timeout_s": 2.5,
        "bridges.webhook.max_attempts": 3,
        "bridges.webhook.queue_size": 50,
        "fleet.list_mb": 750,
        "lists.columns.Gültig bis": "valid_until",
        "lists.columns.Desk group": "ignore",
        "lists.statuses.on leave": "active",
        "lists.statuses.T": "inactive",
        "lists.day_first": True,
        "lists.photos": f"{release_directory}/badge-photos",
        "lists.max_absent_share": 0.25,
    }
    actual = dict(flatten_settings(load_config(release_directory / "new-keys.yaml").model_dump(mode="json")))
    assert {key: actual[key] for key in expected} == expected
