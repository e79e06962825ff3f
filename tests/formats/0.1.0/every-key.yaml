version: 1
terminal: lab_2-north
mode: monitor
models: weights
camera:
  serial: 012345678901
  width: 848
  height: 600
  fps: 15
  rotation_deg: 270
recognition:
  stranger_rate: 0.05
  scheme: built-in
  calibration: calibration.json
  liveness: false
  max_distance_m: 2.25
policy:
  timezone: Europe/Berlin
  schedules:
    büro: [mon-fri 07:00-19:00, "sat,holiday 22:30-02:00"]
    security: always
  holidays: [2026-12-25, 2027-01-01]
  clock: trusted
  lockout:
    spoofs: 3
    failures: 20
    within_s: 120
    duration_s: 900
events:
  endpoint: tcp://127.0.0.1:5556
  secret_key: events/door.key_secret
  client_keys: [events/lock.key]
  grant_life_s: 5
  heartbeat_s: 0.5
daemon:
  source: sim:visit:1
  control_socket: run/daemon.sock
  stall_s: 2.5
  min_free_mb: 200
web:
  port: 8443
  host: 192.0.2.10
  names: [door.example.org]
  certificate: tls/console.crt
  key_file: tls/console.key
bridges:
  relay:
    chip: /dev/gpiochip4
    line: 17
    active_low: true
    pulse_s: 1.5
  osdp:
    port: /dev/ttyUSB1
    baud: 115200
    address: 5
    key_file: secrets/reader.key
    bits: 37
    facility: in_card
  mqtt:
    host: broker.example.org
    port: 8884
    tls: true
    ca_file: tls/broker-ca.crt
    username: tür-01
    password_file: secrets/broker.password
    topic: site/doors
    discovery: false
    discovery_topic: discovery
fleet:
  max_offline_hours: 12.5
  audit_mb: 500
store:
  path: data/people.db
  key_file: secrets/people.key
audit:
  retention_days: 90
log:
  level: debug
  format: json
