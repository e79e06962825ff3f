"""Feature extractors: from a canonical face to the templates that the gallery compares."""
