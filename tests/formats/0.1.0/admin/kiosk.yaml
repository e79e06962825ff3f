version: 1
terminal: office
policy:
  timezone: Europe/Berlin
  clock: trusted
  schedules:
    security: [always]
    büro: [mon-fri 07:00-19:00, holiday 22:00-02:00]
  holidays: [2026-12-25]
audit:
  retention_days: 36500
