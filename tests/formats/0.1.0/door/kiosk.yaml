version: 1
terminal: front
policy:
  clock: trusted
