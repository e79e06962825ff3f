version: 1
camera:
  width: 1920
  height: 1200
policy:
  escalation:
    spoofs: 2
    failures: 12
    within_s: 90.5
events:
  alerts: [revoked, expired, unknown, spoof, repeated_refusals, repeated_spoofs]
daemon:
  source: rtsp://camera.example.org/stream
bridges:
  osdp:
    operator_card: 9999
  mqtt:
    remote_unlock: true
  webhook:
    url: https://hooks.example.org/door?site=1
    events: [status, alert, departed, arrived, denied, granted]
    secret_file: secrets/hook.secret
    ca_file: tls/hook-ca.crt
    timeout_s: 2.5
    max_attempts: 3
    queue_size: 50
fleet:
  list_mb: 750
lists:
  columns: {Gültig bis: valid_until, Desk group: ignore}
  statuses: {on leave: active, T: inactive}
  day_first: true
  photos: badge-photos
  max_absent_share: 0.25
