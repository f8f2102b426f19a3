"""The means to declare and check an option."""

from typing import Any

import typer

from umapcli.errors import UsageError


def option(panel: str, text: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, readable=False)


def flag(panel: str, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel)


def check_range(owner: Any, **bounds: tuple[float, float]) -> None:
    for name, (low, high) in bounds.items():
        value = getattr(owner, name)
        if value is not None and not low <= value <= high:  # NaN fails too
            raise UsageError(f"--{name.replace('_', '-')} must be from {low:,} to {high:,}, not {value}.")


def is_custom_metric(name: str) -> bool:
    return ":" in name


def split_names(text: str | None) -> list[str]:
    return list(dict.fromkeys(name.strip() for name in (text or "").split(",") if name.strip()))


def split_pairs(name: str, items: list[str] | None) -> dict[str, str]:
    for item in items or []:
        if "=" not in item.lstrip("="):
            raise UsageError(f"{name} takes NAME=VALUE, not {item!r}.")
    return dict(item.split("=", 1) for item in items or [])
