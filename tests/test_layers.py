"""The shape of the code: imports run downward, and never in a circle."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import umapcli

PACKAGE = Path(umapcli.__file__).parent
# From the top. Those on one line may not import each other.
LAYERS = [
    ["__main__"],
    ["cli", "api"],
    ["commands"],
    ["commands.support"],
    ["io", "plotting", "quality"],
    ["pipeline", "growing"],
    ["dataset"],
    ["stages.budget"],
    ["stages.cluster", "stages.transform"],
    ["stages.layout"],
    ["stages.init"],
    ["stages.graph"],
    ["stages.neighbors"],
    ["stages.validate"],
    ["stages.prepare"],
    ["stages.metrics"],
    ["stages"],
    ["digests"],
    ["artifacts"],
    ["columns"],
    ["numerics"],
    ["options"],
    ["runtime", "report"],
    ["errors", "types"],
]
HEIGHTS = {name: -depth for depth, names in enumerate(LAYERS) for name in names}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


SOURCES = {module_name(path): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}


def imports_of(module):
    """Also those inside functions."""
    found = set()
    for node in ast.walk(SOURCES[module]):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in SOURCES else node.module for name in names}
    return found


# The package itself only holds the version, and loads the API on demand.
OWN_IMPORTS = {module: (imports_of(module) & SOURCES.keys()) - {"umapcli"} for module in SOURCES if module != "umapcli"}


def layer_of(module):
    name = module.removeprefix("umapcli.")
    layers = [layer for layer in HEIGHTS if name == layer or name.startswith(f"{layer}.")]
    assert layers, f"give {module} a place in LAYERS"
    return max(layers, key=len)


def test_imports_run_downward():
    upward = [
        f"{module} imports {other}"
        for module, others in OWN_IMPORTS.items()
        for other in others
        if layer_of(other) != layer_of(module) and HEIGHTS[layer_of(other)] >= HEIGHTS[layer_of(module)]
    ]
    assert upward == []


def test_no_imports_run_in_a_circle():
    order = list(graphlib.TopologicalSorter(OWN_IMPORTS).static_order())
    assert order.index("umapcli.errors") < order.index("umapcli.pipeline") < order.index("umapcli.cli.main")


@pytest.mark.parametrize("library", ["typer", "rich"])
def test_only_the_command_line_knows_the_terminal(library):
    users = [module for module in OWN_IMPORTS if library in {name.partition(".")[0] for name in imports_of(module)}]
    assert {layer_of(module) for module in users} == {"cli"}


@pytest.mark.parametrize("stage", ["init", "layout"])
def test_only_the_pipeline_runs_the_later_stages(stage):
    callers = {layer_of(module) for module, others in OWN_IMPORTS.items() if f"umapcli.stages.{stage}" in others}
    assert callers == {"pipeline"}


def test_the_map_of_the_code_lists_the_layers_in_order():
    table = (PACKAGE.parent / "docs/code.md").read_text().partition("| In `umapcli/` |")[2].partition("\n\n")[0]
    first_cells = re.findall(r"^\| (.*?) \|", table, re.MULTILINE)
    mapped = [cell.replace("`", "").replace(".py", "").replace("/", ".").split(", ") for cell in first_cells]
    assert mapped == [names for names in LAYERS if names not in (["__main__"], ["stages"])]
