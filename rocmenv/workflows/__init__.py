"""Whole jobs. Each change to an environment reads as resolve, install, verify, commit."""
