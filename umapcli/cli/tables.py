"""What `inspect`, `evaluate` and `verify` print. Every cell is plain text, so users' names are never read as markup."""

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from umapcli.report import listed, printable
from umapcli.types import JsonDict

MAX_ROWS = 80
MAX_LISTED_COLUMNS = 40
SPARKS = "▁▂▃▄▅▆▇█"
ASCII_SPARKS = "_.-~=+*#"
LOG_WIDTH = 120


def print_inspection(found: JsonDict) -> None:
    if found["kind"] == "data":
        _print_data(found)
        return
    groups = {name: value for name, value in found.items() if isinstance(value, dict)}
    _table([[name, _shown(value)] for name, value in found.items() if name not in groups])
    for title, group in groups.items():
        _table([[name, _shown(value)] for name, value in group.items() if value not in (None, [])], title.capitalize())


def print_evaluation(result: JsonDict) -> None:
    from umapcli.quality import scores

    scope = "all" if result["n_sampled"] == result["n_rows"] else f"{result['n_sampled']:,} of"
    _line(
        f"Scored on {scope} {result['n_rows']:,} rows with k={result['k']} under {result['metric']}; "
        f"{_plus_minus()} is one standard error."
    )
    baselines = result.get("baselines", {})
    methods = {"layout": result, **baselines}
    rows = [
        [name, *(_estimate(found, name, ".3f") for found in methods.values()), meaning]
        for name, meaning in scores.MEANINGS.items()
    ]
    _table(rows, "Scores", ["score", *methods, "what it shows"])
    _print_objective(result["objective"])
    _print_islands(result["islands"])
    if "clusters" in result:
        _print_verdicts(result["clusters"], "cluster")
    if "labels" in result:
        _print_verdicts(result["labels"]["classes"], "label")
    if result["islands"] or result.keys() & {"clusters", "labels"}:
        _line(
            "Distinct: a group holds most of its rows' true neighbours, and the data thins out towards the group "
            "that it shares most edges with. That shows a gap, not what it means."
        )
    if "labels" in result:
        _print_labels(result["labels"], baselines)


def print_verification(result: JsonDict) -> None:
    for file in result["files"]:
        _line(f"{file['role']} {file['path']}: {file['status']}")
    rerun = result.get("rerun")
    if not rerun:
        return
    for output in rerun["outputs"]:
        _line(f"rerun {output['path']}: {'the same bytes' if output['same_bytes'] else 'different bytes'}")
    if not rerun["same_bytes"]:
        differing = rerun["differing_versions"].items()
        versions = [f"{name} {version['recorded']} then, {version['now']} now" for name, version in differing]
        _line(f"Versions that differ: {'; '.join(versions) or 'none'}.")


def _print_data(found: JsonDict) -> None:
    from umapcli.stages.budget import in_words

    _line(f"{found['path']}: {found['format']}")
    rows = []
    for matrix in found["matrices"]:
        stored = "all" if matrix["stored_values"] is None else f"{matrix['stored_values']:,}"
        rows.append([matrix["name"], _shape(matrix["shape"]), matrix["dtype"], stored])
    _table(rows, "Matrices", ["name", "shape", "type", "stored values"])
    _line(f"Columns: {listed(found['columns'], MAX_LISTED_COLUMNS)}")
    run = found["run"]
    if "refused" in run:
        _line(f"`run` would stop: {run['refused']}")
        return
    scratch = f" and {in_words(run['scratch_bytes'])} of scratch files" if run["scratch_bytes"] else ""
    memory = in_words(run["memory_bytes"])
    _line(f"`run` would embed {run['use']} ({_shape(run['shape'])}) in about {memory} of memory{scratch}.")
    for note in run["notes"]:
        _line(f"  {note}")


def _print_objective(terms: JsonDict) -> None:
    from umapcli.quality import objective

    rows = [[name, _estimate(terms, name, ",.1f"), meaning] for name, meaning in objective.MEANINGS.items()]
    _table(rows, f"The full objective, a row (a={terms['a']:g}, b={terms['b']:g})", ["term", "value", "what it shows"])
    losses = [point["loss"] for point in terms["loss_curve"] or []]
    if losses:
        verdict = "settled" if terms["settled"] else "had not settled"
        _line(
            "The negative-sampling loss in the record, which weights repulsion less: "
            f"{losses[0]:.3g} {_sparkline(losses)} {losses[-1]:.3g} ({verdict})."
        )


def _print_islands(islands: list[JsonDict]) -> None:
    if not islands:
        _line("The layout has no separate islands.")
        return
    called = {
        island["island"]: f"{island['island']}: {island['name']}" if island["name"] else str(island["island"])
        for island in islands
    }
    groups = [
        island | {"label": called[island["island"]], "nearest": called.get(island["nearest"])} for island in islands
    ]
    _print_verdicts(groups, "island", extra=["centre"])


def _print_verdicts(groups: list[JsonDict], noun: str, extra: Sequence[str] = ()) -> None:
    keys = ["rows", *extra, "containment", "valley"]
    rows = []
    for group in groups:
        verdict = group["verdict"]
        if group["nearest"] is not None:
            verdict += f" {'with' if verdict == 'continuous' else 'from'} {group['nearest']}"
        rows.append([group["label"], *(_shown(group[key]) for key in keys), verdict])
    n_distinct = sum(group["verdict"] == "distinct" for group in groups)
    _table(rows, f"{noun.capitalize()}s: {n_distinct} of {len(groups)} distinct", [noun, *keys, "verdict"])


def _print_labels(labels: JsonDict, baselines: JsonDict) -> None:
    rows = [
        [
            found["label"],
            _shown(found["rows"]),
            f"{found['agreement_in_data']:.2f}",
            f"{found['agreement_in_layout']:.2f}",
            _shown(found["split_over_islands"]),
            _shown(found["merged_with"]),
        ]
        for found in labels["classes"]
    ]
    header = ["label", "rows", "data", "layout", "split over islands", "merged with"]
    _table(rows, "Neighbours with the same label", header)
    overall = {"data": labels["agreement_in_data"], "layout": labels["agreement_in_layout"]}
    overall |= {name: found["label_agreement"] for name, found in baselines.items()}
    shares = ", ".join(f"{name} {share}" for name, share in overall.items())
    _line(f"Overall: {shares}. More in the layout than in the data is the picture's doing.")


def _estimate(found: JsonDict, name: str, style: str) -> str:
    if found[name] is None:
        return "undefined"
    value = f"{found[name]:{style}}"
    error = found["standard_errors"][name]
    if not error:
        return value
    space = "\N{NO-BREAK SPACE}" if _shows_unicode() else ""
    return space.join([value, _plus_minus(), f"{error:{style}}"])


def _sparkline(values: list[float]) -> str:
    marks = SPARKS if _shows_unicode() else ASCII_SPARKS
    lowest = min(values)
    extent = max(values) - lowest or 1
    return "".join(marks[int((value - lowest) / extent * (len(marks) - 1))] for value in values)


def _plus_minus() -> str:
    return "±" if _shows_unicode() else "+-"


def _shows_unicode() -> bool:
    return (getattr(sys.stdout, "encoding", None) or "").lower().startswith("utf")


def _shape(shape: list[int]) -> str:
    return " x ".join(f"{size:,}" for size in shape)


def _shown(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _console() -> Console:
    console = Console(highlight=False)
    return console if console.is_terminal else Console(highlight=False, width=LOG_WIDTH)


def _line(text: str) -> None:
    _console().print(Text(printable(text)), soft_wrap=True)


def _table(rows: list[list[str]], title: str = "", header: list[str] | None = None) -> None:
    table = Table(
        *(header or []),
        title=Text(title, "bold") if title else None,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_header=bool(header),
    )
    for row in rows[:MAX_ROWS]:
        table.add_row(*(Text(printable(cell), overflow="fold") for cell in row))
    if len(rows) > MAX_ROWS:
        table.caption = f"and {len(rows) - MAX_ROWS:,} more; see --json"
    _console().print(table)
