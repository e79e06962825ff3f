# An office door with opening hours. Every setting is described in docs/configuration.md.
version: 1
terminal: main-entrance

policy:
  timezone: Europe/Berlin
  schedules:
    staff: [mon-fri 07:00-19:00, sat 09:00-13:00]
    cleaners: [mon-fri 22:00-02:00]
    security: [always]
  holidays: [2027-12-24, 2027-12-25, 2028-01-01]

audit:
  retention_days: 90
