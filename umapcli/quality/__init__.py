"""Judging a layout against its data. These figures are estimates for people, and need not be the same on every CPU."""
