"""Pairing the rows of two files: comparing ids, finding the columns that hold them, and the rule that chooses."""
