"""Messages name the command line's flags. This rewrites them to name Python parameters."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal, get_args, get_origin

from umapcli.options.commands import RunOptions
from umapcli.options.declaring import Declaration, flag_of
from umapcli.options.groups import INIT_METHODS
from umapcli.options.reading import ASSUMPTIONS
from umapcli.options.values import declared_options
from umapcli.stages.metrics.table import METRICS, PRECOMPUTED

# A flag and the word after it, which may or may not be its value.
FLAG = re.compile(
    r"(?<![\w'-])(?P<flag>--[a-z][a-z-]*|-[ko]\b)"
    r"(?P<next> (?:'(?P<quoted>[^']*)'|(?P<word>[^\s(-]\S*?)(?=[.,;:)]*(?: |$))))?"
)
DECLARATIONS = {
    flag: declaration
    for declaration in declared_options(RunOptions)
    for flag in (flag_of(declaration.name), *declaration.option.flags)
}
CHOICES = {
    choice
    for declaration in DECLARATIONS.values()
    for kind in declaration.types
    if get_origin(kind) is Literal
    for choice in get_args(kind)
}
VALUE_WORDS = {*CHOICES, *METRICS, PRECOMPUTED, *INIT_METHODS, *ASSUMPTIONS, "all", "raw"}
# What may follow a flag in an offer, and is not a column's name or another value.
PROSE_WORDS = {"and", "as", "for", "from", "if", "instead", "it", "one", "or", "them", "to", "with"}


def in_python_words(message: str, parameters: Mapping[str, str] | None = None) -> str:
    """`parameters` has the estimator's name for each option that it offers; `embed` has them all, by their own."""

    def reword(match: re.Match[str]) -> str:
        declaration = DECLARATIONS.get(match["flag"])
        if declaration is None:
            return match[0]
        name = declaration.name
        if parameters is not None:
            name = parameters.get(name, f"umapcli.embed's {name}")
        if not declaration.option.metavar:
            python = f"{name}=True{match['next'] or ''}"
        elif match["quoted"] is not None:
            python = f"{name}={_literal(declaration, match['quoted'])}"
        elif match["word"] and _has_value(match):
            python = f"{name}={_literal(declaration, match['word'])}"
        else:
            python = f"{name}{match['next'] or ''}"
        return f"{python}," if message.startswith(" --", match.end()) and "=" in python else python

    return FLAG.sub(reword, message)


def _has_value(flag: re.Match[str]) -> bool:
    """Whether the word after a flag is its value, rather than the next word of the sentence."""
    word = flag["word"]
    if word in VALUE_WORDS or not (word.isalpha() and word.islower()):
        return True
    sentence_so_far = flag.string[: flag.start()].rpartition(". ")[2]
    is_offer = "pass " in sentence_so_far.lower()
    return is_offer and word not in PROSE_WORDS


def _literal(declaration: Declaration, text: str) -> str:
    if declaration.name == "metric_arg" and "=" in text:
        name, _, value = text.partition("=")
        return f"{{{name!r}: {value}}}"
    with suppress(ValueError):
        float(text)
        return text
    is_placeholder = text in declaration.option.metavar.split("|") and text.isupper()
    return text if is_placeholder else repr(text)
