"""rocmenv's, uv's and pip's settings."""
