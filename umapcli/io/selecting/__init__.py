"""The selecting options, carried out once for every format."""
