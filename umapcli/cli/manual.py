"""Man pages, generated from the commands' declarations: `python -m umapcli.cli.manual man`."""

import inspect
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path

from umapcli import __version__
from umapcli.cli.app import umapcli
from umapcli.cli.declare import COMMANDS, Command
from umapcli.options.commands import COMMAND_OPTIONS
from umapcli.options.declaring import Declaration, flag_of
from umapcli.options.values import declared_options

RELEASE_DATE = "2027-01-02"
LINE_WIDTH = 76
EXIT_CODES = {
    "0": "Success.",
    "1": "Bad data, a file that cannot be read or written, or a check that failed.",
    "2": "Bad usage.",
    "128+n": "Stopped by signal n.",
}
MAIN_OPTIONS = {
    "--version": "Print the version.",
    "--install-completion": "Set up completion for the current shell.",
    "--show-completion": "Print that shell's completion script.",
}
ENVIRONMENT = {
    "UMAPCLI_CACHE_DIR": "Where compiled kernels are kept, if not in umapcli under XDG_CACHE_HOME or ~/.cache.",
    "UMAPCLI_PORTABLE": "If 1, kernels are built for any x86 CPU with AVX2 rather than for this one.",
    "UMAPCLI_CHECKED": "If 1, kernels check the bounds of every array, at a cost in speed.",
    "OMP_NUM_THREADS, NUMBA_NUM_THREADS": "Upper bounds on the default of --threads, as is what a scheduler allots.",
    "TMPDIR": "Where scratch files go without --tmp-dir.",
}


def pages() -> dict[str, str]:
    """The text of each page, by its file name."""
    lines_of = {"umapcli": _overview()} | {f"umapcli-{name}": _command_page(name) for name in COMMANDS}
    return {f"{name}.1": "\n".join(lines) + "\n" for name, lines in lines_of.items()}


def _overview() -> list[str]:
    summaries = {name: _paragraphs(command.function)[0] for name, command in COMMANDS.items()}
    return [
        *_opening("umapcli", umapcli, ["COMMAND"]),
        ".SH COMMANDS",
        *_tagged(summaries),
        ".SH OPTIONS",
        *_tagged(MAIN_OPTIONS),
        ".SH ENVIRONMENT",
        *_tagged(ENVIRONMENT),
        *_closing(
            examples=[command.examples[0] for command in COMMANDS.values()],
            related=[f"umapcli-{name}" for name in sorted(COMMANDS)],
        ),
    ]


def _command_page(name: str) -> list[str]:
    command = COMMANDS[name]
    arguments = _arguments(command)
    panels: dict[str, dict[str, str]] = {}
    for declaration in declared_options(COMMAND_OPTIONS[name]):
        panels.setdefault(declaration.option.panel, {})[_usage(declaration)] = _explanation(declaration)
    lines = [*_opening(f"umapcli {name}", command.function, list(arguments)), *_tagged(arguments), ".SH OPTIONS"]
    for panel, options in panels.items():
        lines += [f".SS {panel}", *_tagged(options)]
    return lines + _closing(list(command.examples), related=["umapcli"])


def _opening(usage: str, function: Callable[..., object], arguments: list[str]) -> list[str]:
    name = usage.replace(" ", "-")
    summary, *details = _paragraphs(function)
    lines = [f'.TH {name.upper()} 1 {RELEASE_DATE} "umapcli {__version__}" "User Commands"']
    lines += [".SH NAME", *_text(f"{name} - {summary[0].lower()}{summary[1:].rstrip('.')}")]
    lines += [".SH SYNOPSIS", f".B {usage}", *(f".I {argument}" for argument in arguments), ".RI [ OPTIONS ]"]
    lines += [".SH DESCRIPTION", *_text(summary)]
    for paragraph in details:
        lines += [".PP", *_text(paragraph)]
    return lines


def _closing(examples: list[str], related: list[str]) -> list[str]:
    references = [f".BR {_escaped(page)} (1)," for page in related]
    references[-1] = references[-1].rstrip(",")
    lines = ['.SH "EXIT STATUS"', *_tagged(EXIT_CODES)]
    lines += [".SH EXAMPLES", ".nf", *(_escaped(f"$ umapcli {example}") for example in examples), ".fi"]
    return [*lines, '.SH "SEE ALSO"', *references]


def _arguments(command: Command) -> dict[str, str]:
    shown = [parameter.annotation.__metadata__[0] for parameter in command.arguments]
    return {argument.metavar: argument.help for argument in shown}


def _usage(declaration: Declaration) -> str:
    flags = ", ".join(declaration.option.flags or [flag_of(declaration.name)]).replace("/", ", ")
    return f"{flags} {declaration.option.metavar}".rstrip()


def _explanation(declaration: Declaration) -> str:
    has_default = declaration.option.metavar and declaration.default is not None
    return declaration.option.help + (f" Default: {declaration.default}" if has_default else "")


def _paragraphs(function: Callable[..., object]) -> list[str]:
    return [" ".join(paragraph.split()) for paragraph in inspect.cleandoc(function.__doc__ or "").split("\n\n")]


def _tagged(entries: dict[str, str]) -> list[str]:
    return [line for tag, text in entries.items() for line in (".TP", f'.B "{_escaped(tag)}"', *_text(text))]


def _text(text: str) -> list[str]:
    lines = textwrap.wrap(_escaped(text.replace("`", "")), LINE_WIDTH, break_on_hyphens=False, break_long_words=False)
    return [rf"\&{line}" if line[0] in ".'" else line for line in lines]  # roff would take those for requests


def _escaped(text: str) -> str:
    return text.replace("\\", r"\e").replace("-", r"\-").replace("~", r"\(ti")


if __name__ == "__main__":
    for file_name, content in pages().items():
        Path(sys.argv[1], file_name).write_text(content)
