"""From the cells of a table to features and a target. It knows nothing of files."""
