"""Enrolment of people from photos, recordings and staff lists."""
