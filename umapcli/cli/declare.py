"""Turning a function of a group of options into a typer command with one parameter for each option."""

import inspect
import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Optional

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from umapcli import runtime
from umapcli.cli.display import display_for
from umapcli.errors import OutputError, UmapcliError
from umapcli.options.commands import COMMAND_OPTIONS
from umapcli.options.declaring import Declaration, Options, flag_of, refuse_url
from umapcli.options.groups import MachineOptions
from umapcli.options.values import build, declared_options
from umapcli.types import JsonDict


class Printout(NamedTuple):
    """What a command was asked to print, once its progress bars are gone."""

    result: JsonDict
    print_tables: Callable[[JsonDict], None]
    failure: str | None = None


class PlainParameters:
    """What typer has no setting for."""

    def get_params(self, context: typer.Context) -> list[Any]:
        parameters = super().get_params(context)  # type: ignore[misc]
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""  # or --help shows `<bool>` after it
            parameter.process_value = partial(_as_typed, parameter)
        return parameters


def _as_typed(parameter: TyperArgument | TyperOption, context: typer.Context, value: object) -> object:
    """`build` converts and checks the values. typer would import pydantic to do so, in a tenth of a small run."""
    if parameter.required and parameter.value_is_missing(value):
        context.fail(f"Missing argument {parameter.metavar!r}.")
    return parameter.callback(context, parameter, value) if parameter.callback else value


class PlainCommand(PlainParameters, TyperCommand):  # type: ignore[misc]
    pass


class PlainGroup(PlainParameters, TyperGroup):  # type: ignore[misc]
    pass


type CommandFunction = Callable[..., Printout | None]


class Command(NamedTuple):
    function: CommandFunction  # takes at most one argument, then `options` and `display`
    panel: str
    examples: tuple[str, ...]

    @property
    def arguments(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())[:-2]

    def list_in(self, app: typer.Typer) -> None:
        """Enough for the list of commands in --help."""
        app.command(self.function.__name__, help=self.function.__doc__, rich_help_panel=self.panel)(lambda: None)

    def register(self, app: typer.Typer) -> None:
        name = self.function.__name__
        arguments = self.arguments

        def invoke(context: typer.Context, **values: Any) -> None:
            paths = [_as_paths(values.pop(argument.name)) for argument in arguments]
            given = {name: value for name, value in values.items() if _was_given(context, name)}
            _call(self.function, paths, COMMAND_OPTIONS[name], given)

        context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)
        parameters = [context, *arguments, *map(_parameter, declared_options(COMMAND_OPTIONS[name]))]
        invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        epilog = "\n\n".join(f"$ umapcli {example}" for example in self.examples)
        app.command(name, cls=PlainCommand, help=self.function.__doc__, epilog=epilog, rich_help_panel=self.panel)(
            invoke
        )


COMMANDS: dict[str, Command] = {}


def command(panel: str, *examples: str) -> Callable[[CommandFunction], CommandFunction]:
    def declare(function: CommandFunction) -> CommandFunction:
        COMMANDS[function.__name__] = Command(function, panel, examples)
        return function

    return declare


def _parameter(declaration: Declaration) -> inspect.Parameter:
    option = declaration.option
    flags = option.flags or (flag_of(declaration.name),)
    shown = typer.Option(*flags, help=option.help, metavar=option.metavar, rich_help_panel=option.panel, readable=False)
    kind = declaration.types[-1]  # of several, the last can hold them all
    if declaration.default is None:
        kind = Optional[kind]  # noqa: UP045  (the type is known only at run time)
    return inspect.Parameter(
        declaration.name, inspect.Parameter.KEYWORD_ONLY, default=declaration.default, annotation=Annotated[kind, shown]
    )


def _as_paths(argument: str | Sequence[str]) -> Path | list[Path]:
    return Path(argument) if isinstance(argument, str) else [Path(text) for text in argument]


def _was_given(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


def _call(function: CommandFunction, paths: list[Path | list[Path]], group: type[Options], given: JsonDict) -> None:
    from umapcli.io.config import with_config

    for path in paths:
        if isinstance(path, Path):  # `batch` lists a URL among several inputs as a failure
            refuse_url(path)
    given = with_config(group, given)
    options = build(group, given)
    machine = build(MachineOptions, given)
    limits = machine.limits
    runtime.configure_libraries(limits.threads)
    with runtime.within(limits), display_for(machine) as display, runtime.announcing(display.announce):
        printout = function(*paths, options, display)
    if printout is None:
        return
    _print(printout, as_json=getattr(options, "json", False))
    if printout.failure:
        raise UmapcliError(printout.failure)


def _print(printout: Printout, as_json: bool) -> None:
    try:
        if as_json:
            print(json.dumps(printout.result, indent=2, allow_nan=False), flush=True)
        else:
            printout.print_tables(printout.result)
    except BrokenPipeError:  # no fault: the reader has seen enough
        raise
    except OSError as error:
        raise OutputError(f"stdout: {error.strerror}. Send it elsewhere.") from error
