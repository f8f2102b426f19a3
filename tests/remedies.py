"""Reading the options that an error message offers."""

import re

from umapcli.options.commands import COMMAND_OPTIONS
from umapcli.options.declaring import flag_of
from umapcli.options.values import declared_options

OFFER = re.compile(r"\b[Pp]ass (?=--?[a-z])")
FLAG = re.compile(r"(--?[a-z][a-z-]*) ?")
# Quoted for the shell; or a decimal comma; or up to the punctuation that ends it. Of a list, the first.
VALUE = re.compile(r"(?:(?:one of|from): )?(?:'(?P<quoted>[^']*)'|(?P<plain>,|\S+?)(?=[.,;]?(?: |$))) ?")


def offered_options(command, message):
    """The first offer for each doubt, as arguments."""
    takes_value = {
        flag: bool(declaration.option.metavar)
        for declaration in declared_options(COMMAND_OPTIONS[command])
        for flag in declaration.option.flags or [flag_of(declaration.name)]
    }
    arguments = []
    for doubt in message.split(" Also, "):
        offer = OFFER.search(doubt)
        assert offer, f"offers no option: {doubt}"
        position = offer.end()
        while flag := FLAG.match(doubt, position):
            assert flag[1] in takes_value, f"{command} has no {flag[1]}"
            arguments.append(flag[1])
            position = flag.end()
            if takes_value[flag[1]]:
                value = VALUE.match(doubt, position)
                arguments.append(value["plain"] or value["quoted"])
                position = value.end()
    return arguments
