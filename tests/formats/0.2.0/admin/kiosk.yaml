version: 1
terminal: office
policy:
  timezone: Europe/Berlin
  clock: trusted
  schedules:
    security: [always]
    büro: [mon-fri 07:00-19:00]
  holidays: [2026-12-25]
  escalation:
    failures: 12
audit:
  retention_days: 36500
