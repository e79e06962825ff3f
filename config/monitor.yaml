# Reports who is seen, and never grants. Every setting is described in docs/configuration.md.
version: 1
terminal: lobby
mode: monitor

log:
  format: json
