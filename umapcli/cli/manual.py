"""Man pages, generated from the commands' declarations: `python -m umapcli.cli.manual man`."""

import inspect
import sys
import textwrap
from pathlib import Path
from typing import Any

import typer.main

from umapcli import __version__
from umapcli.cli.app import build_app

RELEASE_DATE = "2027-01-02"
EXIT_CODES = {
    "0": "Success.",
    "1": "Bad data, a file that cannot be read or written, or a check that failed.",
    "2": "Bad usage.",
    "128+n": "Stopped by signal n.",
}
ENVIRONMENT = {
    "UMAPCLI_CACHE_DIR": "Where compiled kernels are kept, if not in umapcli under XDG_CACHE_HOME or ~/.cache.",
    "OMP_NUM_THREADS, NUMBA_NUM_THREADS, SLURM_CPUS_PER_TASK": "Upper bounds on the default of --threads.",
    "UMAPCLI_PORTABLE": "If 1, kernels are built for any x86 CPU with AVX2 rather than for this one.",
    "TMPDIR": "Where scratch files go without --tmp-dir.",
}


def pages() -> dict[str, str]:
    group: Any = typer.main.get_command(build_app())
    summaries = {name: _paragraphs(command)[0] for name, command in group.commands.items()}
    examples = "\n\n".join(command.epilog.split("\n\n")[0] for command in group.commands.values())
    overview = _page("umapcli", group, ".I COMMAND", examples, [f"umapcli-{name}" for name in sorted(summaries)])
    overview[overview.index(".SH OPTIONS") : overview.index(".SH OPTIONS")] = [".SH COMMANDS", *_tagged(summaries)]
    overview[overview.index('.SH "EXIT STATUS"') : overview.index('.SH "EXIT STATUS"')] = [
        ".SH ENVIRONMENT",
        *_tagged(ENVIRONMENT),
    ]
    written = {"umapcli.1": overview}
    for name, command in group.commands.items():
        arguments = " ".join(
            parameter.metavar for parameter in command.params if parameter.param_type_name == "argument"
        )
        written[f"umapcli-{name}.1"] = _page(
            f"umapcli {name}", command, f".I {arguments}" if arguments else "", command.epilog, ["umapcli"]
        )
    return {name: "\n".join(filter(None, lines)) + "\n" for name, lines in written.items()}


def _page(usage: str, command: Any, arguments: str, examples: str, related: list[str]) -> list[str]:
    name, paragraphs = usage.replace(" ", "-"), _paragraphs(command)
    lines = [f'.TH {name.upper()} 1 {RELEASE_DATE} "umapcli {__version__}" "User Commands"', ".SH NAME"]
    lines += [
        *_text(f"{name} - {paragraphs[0][0].lower()}{paragraphs[0][1:].rstrip('.')}"),
        ".SH SYNOPSIS",
        f".B {usage}",
        arguments,
        ".RI [ OPTIONS ]",
    ]
    lines += [".SH DESCRIPTION", *[line for paragraph in paragraphs for line in (".PP", *_text(paragraph))][1:]]
    lines += _tagged(
        {parameter.metavar: parameter.help for parameter in command.params if parameter.param_type_name == "argument"}
    )
    lines.append(".SH OPTIONS")
    panels: dict[str | None, dict[str, str]] = {}
    for option in (parameter for parameter in command.params if parameter.param_type_name == "option"):
        value = "" if option.is_flag else f" {option.metavar}"
        default = "" if option.is_flag or option.default is None else f" Default: {option.default}"
        panels.setdefault(option.rich_help_panel, {})[", ".join(option.opts + option.secondary_opts) + value] = (
            option.help + default
        )
    for panel, options in panels.items():
        lines += [f".SS {panel}" if panel else "", *_tagged(options)]
    lines += [
        '.SH "EXIT STATUS"',
        *_tagged(EXIT_CODES),
        ".SH EXAMPLES",
        ".nf",
        *map(_escaped, examples.split("\n\n")),
        ".fi",
    ]
    return [
        *lines,
        '.SH "SEE ALSO"',
        *(f".BR {_escaped(other)} (1){',' * (other != related[-1])}" for other in related),
    ]


def _paragraphs(command: Any) -> list[str]:
    return [" ".join(paragraph.split()) for paragraph in inspect.cleandoc(command.help).split("\n\n")]


def _tagged(entries: dict[str, str]) -> list[str]:
    return [line for tag, text in entries.items() for line in (".TP", f'.B "{_escaped(tag)}"', *_text(text))]


def _text(text: str) -> list[str]:
    lines = textwrap.wrap(_escaped(text.replace("`", "")), 76, break_on_hyphens=False, break_long_words=False)
    return [rf"\&{line}" if line[0] in ".'" else line for line in lines]


def _escaped(text: str) -> str:
    return text.replace("\\", r"\e").replace("-", r"\-").replace("~", r"\(ti")


if __name__ == "__main__":
    for file_name, content in pages().items():
        Path(sys.argv[1], file_name).write_text(content)
