"""The only code that starts uv."""
