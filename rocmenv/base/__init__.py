"""Errors, files, processes, locking and requirements, and the values that know a venv's layout and the platform."""
