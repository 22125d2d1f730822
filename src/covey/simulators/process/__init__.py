"""Starting, timing and ending processes."""
