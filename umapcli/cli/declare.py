"""Turning a function of an options dataclass into a typer command with one parameter for each option."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import typer

from umapcli import runtime, settings
from umapcli.cli.display import display_for
from umapcli.errors import UmapcliError, UnnamedCodeError
from umapcli.io import records
from umapcli.options.declaring import is_custom_metric
from umapcli.options.groups import NOT_INHERITED, MachineOptions

# Any command accepts another's options in a config file, so that one file can serve a whole pipeline.
KNOWN_OPTIONS: set[str] = set()


class Printout(NamedTuple):
    """What a command was asked to print, once its progress bars are gone."""

    result: dict[str, Any]
    print_tables: Callable[[dict[str, Any]], None]
    failure: str | None = None


def command(app: typer.Typer, panel: str, *examples: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The function takes at most one argument, then `options` and `display`."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        *arguments, declared, _ = inspect.signature(function).parameters.values()
        fields = list(settings.leaves(declared.annotation))
        KNOWN_OPTIONS.update(field.name for field in fields)

        def invoke(context: typer.Context, **values: Any) -> None:
            given = [values.pop(argument.name) for argument in arguments]
            if values.get("config"):
                values |= _configured(values["config"], context, set(values))
            options, machine = settings.build(declared.annotation, values), settings.build(MachineOptions, values)
            limits = runtime.Limits.allotted(machine.threads, machine.memory_bytes, machine.tmp_dir)
            runtime.configure_libraries(limits.threads)
            with runtime.within(limits), display_for(machine) as display:
                printout = function(*given, options, display)
            if printout and values["json"]:
                print(json.dumps(printout.result, indent=2, allow_nan=False))
            elif printout:
                printout.print_tables(printout.result)
            if printout and printout.failure:
                raise UmapcliError(printout.failure)

        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = [
            inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context),
            *arguments,
        ]
        parameters += [
            inspect.Parameter(field.name, keyword, default=field.default, annotation=field.type) for field in fields
        ]
        invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        epilog = "\n\n".join(f"$ umapcli {example}" for example in examples)
        app.command(function.__name__, help=function.__doc__, epilog=epilog, rich_help_panel=panel)(invoke)
        return function

    return register


def _configured(path: Path, context: typer.Context, names: set[str]) -> dict[str, Any]:
    """The config file's values for those options that the command line leaves alone."""
    values = settings.normalise_names(records.read_config(path), KNOWN_OPTIONS, path)
    if path.suffix == ".json":
        values = {name: value for name, value in values.items() if name not in NOT_INHERITED}
    sources = {name: context.get_parameter_source(name) for name in names}
    values = {
        name: value for name, value in values.items() if (source := sources.get(name)) and source.name == "DEFAULT"
    }
    if is_custom_metric(str(values.get("metric", ""))):
        raise UnnamedCodeError(path, values["metric"])
    return values
