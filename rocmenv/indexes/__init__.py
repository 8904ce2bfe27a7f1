"""Index pages, release metadata, downloads and git."""
