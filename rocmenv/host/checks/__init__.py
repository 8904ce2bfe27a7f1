"""The host's checks, which setup and doctor share."""
