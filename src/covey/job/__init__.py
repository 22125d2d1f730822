"""TOML and tables in, a Problem out."""
