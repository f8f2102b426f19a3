"""One module a command: check the outputs, read, call the stages, write, and record."""
