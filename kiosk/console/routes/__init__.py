"""The HTTP routes of the console, one module per resource."""
