"""What `inspect`, `evaluate` and `verify` print. Every cell is plain text, so users' names are never read as markup."""

from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from umapcli.report import listed, printable

MAX_ROWS = 80
SPARKS = "▁▂▃▄▅▆▇█"
LOG_WIDTH = 120


def print_inspection(found: dict[str, Any]) -> None:
    if found["kind"] != "data":
        groups = {name: value for name, value in found.items() if isinstance(value, dict)}
        _table(None, None, ([name, _shown(value)] for name, value in found.items() if name not in groups))
        for title, group in groups.items():
            _table(
                title.capitalize(),
                None,
                ([name, _shown(value)] for name, value in group.items() if value not in (None, [])),
            )
        return
    from umapcli.stages.budget import in_words

    _line(f"{found['path']}: {found['format']}")
    rows = (
        [
            m["name"],
            "{:,} x {:,}".format(*m["shape"]),
            m["dtype"],
            f"{m['stored_values']:,}" if m["stored_values"] else "all",
        ]
        for m in found["matrices"]
    )
    _table("Matrices", ["name", "shape", "type", "stored values"], rows)
    _line(f"Columns: {listed(found['columns'], 40)}")
    if "refused" in (run := found["run"]):
        _line(f"`run` would stop: {run['refused']}")
        return
    scratch = f" and {in_words(run['scratch_bytes'])} of scratch files" if run["scratch_bytes"] else ""
    _line(
        f"`run` would embed {run['use']} ({run['shape'][0]:,} x {run['shape'][1]:,}) in about "
        f"{in_words(run['memory_bytes'])} of memory{scratch}."
    )
    for note in run["notes"]:
        _line(f"  {note}")


def print_evaluation(result: dict[str, Any]) -> None:
    from umapcli.quality import objective, scores

    scope = "all" if result["n_sampled"] == result["n_rows"] else f"{result['n_sampled']:,} of"
    _line(
        f"Scored on {scope} {result['n_rows']:,} rows with k={result['k']} under {result['metric']}; ± is one standard "
        "error."
    )
    methods = {"layout": result, **result.get("baselines", {})}
    rows = (
        [name, *(_estimate(found, name, ".3f") for found in methods.values()), meaning]
        for name, meaning in scores.MEANINGS.items()
    )
    _table("Scores", ["score", *methods, "what it shows"], rows)
    terms = result["objective"]
    rows = ([name, _estimate(terms, name, ",.1f"), meaning] for name, meaning in objective.MEANINGS.items())
    _table(f"The full objective, a row (a={terms['a']:g}, b={terms['b']:g})", ["term", "value", "what it shows"], rows)
    if losses := [point["loss"] for point in terms["loss_curve"] or []]:
        curve = "".join(
            SPARKS[int((loss - min(losses)) / (max(losses) - min(losses) or 1) * (len(SPARKS) - 1))] for loss in losses
        )
        verdict = "settled" if terms["settled"] else "had not settled"
        _line(
            "The negative-sampling loss in the record, which weights repulsion less: "
            f"{losses[0]:.3g} {curve} {losses[-1]:.3g} ({verdict})."
        )
    _print_islands(result)
    if "labels" in result:
        _print_labels(result["labels"], result.get("baselines", {}))


def print_verification(result: dict[str, Any]) -> None:
    for file in result["files"]:
        _line(f"{file['role']} {file['path']}: {file['status']}")
    rerun = result.get("rerun")
    for output in rerun["outputs"] if rerun else []:
        _line(f"rerun {output['path']}: {'the same bytes' if output['same_bytes'] else 'different bytes'}")
    if rerun and not rerun["same_bytes"]:
        versions = [
            f"{name} {pair['recorded']} then, {pair['now']} now" for name, pair in rerun["differing_versions"].items()
        ]
        _line(f"Versions that differ: {'; '.join(versions) or 'none'}.")


def _print_islands(result: dict[str, Any]) -> None:
    if not result["islands"]:
        _line("The layout has no separate islands, so it supports no clusters.")
        return
    keys = ["island", "rows", "centre", "containment", "nearest", "bimodal", "supported"]
    _table(
        f"Islands: {result['n_supported']} of {len(result['islands'])} supported",
        keys,
        ([_shown(island[key]) for key in keys] for island in result["islands"]),
    )
    _line(
        "Supported: most of its rows' true neighbours are inside it, and the data thins out towards the nearest other "
        "island. That shows a gap, not what it means."
    )


def _print_labels(labels: dict[str, Any], baselines: dict[str, Any]) -> None:
    rows = (
        [
            found["label"],
            _shown(found["rows"]),
            f"{found['agreement_in_data']:.2f}",
            f"{found['agreement_in_layout']:.2f}",
            *(_shown(found[key]) for key in ("split_over_islands", "merged_with")),
        ]
        for found in labels["classes"]
    )
    _table(
        "Neighbours with the same label", ["label", "rows", "data", "layout", "split over islands", "merged with"], rows
    )
    overall = {"data": labels["agreement_in_data"], "layout": labels["agreement_in_layout"]} | {
        name: found["label_agreement"] for name, found in baselines.items()
    }
    _line(
        f"Overall: {', '.join(f'{name} {share}' for name, share in overall.items())}. "
        "More in the layout than in the data is the picture's doing."
    )


def _estimate(found: dict[str, Any], name: str, style: str) -> str:
    if found[name] is None:
        return "undefined"
    error = found["standard_errors"][name]
    return f"{found[name]:{style}}" + (f"\xa0±\xa0{error:{style}}" if error else "")


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _console() -> Console:
    console = Console(highlight=False)
    return console if console.is_terminal else Console(highlight=False, width=LOG_WIDTH)


def _line(text: str) -> None:
    _console().print(Text(printable(text)), soft_wrap=True)


def _table(title: str | None, header: list[str] | None, rows: Iterable[list[str]]) -> None:
    table = Table(
        *header or [],
        title=title and Text(title, "bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_header=bool(header),
    )
    rows = list(rows)
    for row in rows[:MAX_ROWS]:
        table.add_row(*(Text(printable(cell), overflow="fold") for cell in row))
    table.caption = f"and {len(rows) - MAX_ROWS:,} more; see --json" if len(rows) > MAX_ROWS else None
    _console().print(table)
