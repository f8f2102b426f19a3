"""Options from --config. Needs neither numpy nor numba."""

from collections.abc import Collection
from pathlib import Path

from umapcli.errors import unnamed_code
from umapcli.io import records
from umapcli.options.commands import COMMAND_OPTIONS
from umapcli.options.declaring import Options, is_custom_metric, refuse_url
from umapcli.options.groups import NOT_INHERITED
from umapcli.options.values import declared_options, normalise_names
from umapcli.types import JsonDict


def with_config(group: type[Options], given: JsonDict, taken: Collection[str] = ()) -> JsonDict:
    """Add the config file's values for those options that are neither given nor otherwise `taken`.

    Other commands' options are passed over, so that one file can serve a whole pipeline.
    """
    if "config" not in given:
        return given
    path = Path(given["config"])
    refuse_url(path)
    known = {declaration.name for other in COMMAND_OPTIONS.values() for declaration in declared_options(other)}
    wanted = {declaration.name for declaration in declared_options(group)} - {*given, *taken}
    if path.suffix == ".json":
        wanted -= NOT_INHERITED
    values = normalise_names(records.read_config(path), known, path)
    values = {name: value for name, value in values.items() if name in wanted}
    if is_custom_metric(str(values.get("metric", ""))):
        raise unnamed_code(path, values["metric"])
    return overridden(values, given)


def overridden(general: JsonDict, specific: JsonDict) -> JsonDict:
    """Turning clusters off also drops the general options that need them."""
    needless = ("resolution", "name_by", "summary") if specific.get("cluster") is False else ()
    return {name: value for name, value in general.items() if name not in needless} | specific
