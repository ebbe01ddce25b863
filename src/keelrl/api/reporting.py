"""`keelrl.report`."""

from pathlib import Path
from typing import Any

from keelrl.api import arguments
from keelrl.api.arguments import PathLike
from keelrl.comparing.comparison import compare_candidates
from keelrl.comparing.sources import read_candidates
from keelrl.diagnosis.assessment import assess
from keelrl.errors import InputError, unknown_name
from keelrl.reporting.canvas import render
from keelrl.reporting.page import MADE_BY, Report, comparison_report, run_report
from keelrl.store.files import replacing, write_text
from keelrl.store.run_folder import RunFolder

FORMATS = ("png", "svg")
OVERLAY = Path("comparison.html")


def report(
    *runs: PathLike,
    out: PathLike | None = None,
    plots: PathLike | None = None,
    format: str = "png",
    paired: bool | None = None,
    mark: float | None = None,
    normalize: bool = False,
) -> dict[str, Any]:
    """Write one run's report, or lay several runs or tables over one another."""
    if (kind := str(format).lower()) not in FORMATS:
        raise unknown_name("format", kind, FORMATS)
    target = None if out is None else arguments.as_output("out", out, ".html", ".htm")
    folder = None if plots is None else arguments.as_path("plots", plots)
    if folder and folder.is_file():
        raise InputError(f"{folder} is a file. Give --plots a folder.")
    candidates = read_candidates(arguments.as_names(runs))
    assessments = {str(run.path): assess(run) for one in candidates for run in one.runs}
    if len(candidates) == 1 == len(assessments):
        (outcome,) = assessments.values()
        page = run_report(candidates[0], outcome)
        target = target or RunFolder(candidates[0].runs[0].path).report
    else:
        mark = arguments.as_mark(mark, "mark")
        outcome, shown = compare_candidates(
            candidates, paired=paired, mark=mark, normalize=normalize
        )
        page, target = comparison_report(shown, outcome, assessments), target or _default_target()
    try:
        write_text(target, page.html)
        saved = _save_plots(page, folder, kind) if folder else []
    except OSError as error:
        raise InputError(
            f"Cannot write to {Path(error.filename or target).parent}: {error.strerror}. "
            "Choose another --out or --plots."
        ) from None
    return {"file": str(target), "plots": saved, "verdict": outcome["verdict"]}


def _default_target() -> Path:
    if OVERLAY.is_file() and MADE_BY.encode() not in OVERLAY.read_bytes()[:500]:
        raise InputError(f"{OVERLAY} is there already, and is not keelrl's. Choose an --out.")
    return OVERLAY


def _save_plots(page: Report, folder: Path, kind: str) -> list[str]:
    folder.mkdir(parents=True, exist_ok=True)
    files = {folder / f"{plot.name}.{kind}": plot for plot in page.plots}
    for path, plot in files.items():
        with replacing(path, durable=False) as scratch:
            scratch.write_bytes(render(plot, kind, titled=True))
    return list(map(str, files))
