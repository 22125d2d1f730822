"""Python models that run in a child process."""
