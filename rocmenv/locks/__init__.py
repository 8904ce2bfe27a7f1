"""pylock.toml and bundles."""
