# Every setting is described in docs/configuration.md. Paths are relative to this file.
version: 1

terminal: door  # this door's name in events and in the audit log
mode: door      # or monitor, which reports who is seen and never grants

# recognition:
#   stranger_rate: 0.001  # the share of strangers' visits that may be accepted

# With no schedule, everyone who is enrolled may enter at any time.
# policy:
#   timezone: Europe/Berlin
#   schedules:
#     staff: [mon-fri 07:00-19:00]
#     security: [always]
