"""One module a command. Each has `register(app)`, and imports heavy libraries only when it runs."""
