version: 1
terminal: front
