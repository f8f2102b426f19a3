"""Distances: the table of metrics, the inner loops that they reduce to, and fitting one to a data set."""
