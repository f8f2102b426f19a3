"""Files that hold bare arrays."""
