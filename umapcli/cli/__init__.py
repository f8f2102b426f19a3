"""The command line: typer commands, the one error boundary, and what the terminal shows."""
