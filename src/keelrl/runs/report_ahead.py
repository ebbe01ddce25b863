"""Does what it can of a run's report in a thread, while the launcher only waits for workers."""

import importlib
from concurrent.futures import Future, ThreadPoolExecutor

from keelrl.common.storage.run_folder import RunFolder


class ReportAhead:
    """Loads the report's libraries, and draws the plots that need no baselines."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)  # it starts with its first task
        self._loading: Future[None] | None = None
        self._drawing: Future[dict[str, bytes]] | None = None

    def load(self) -> None:
        """Start loading, unless that has begun. It takes most of a second."""
        self._loading = self._loading or self._thread.submit(_load)

    def draw(self, folder: RunFolder) -> None:
        """Start drawing. Until `wait` returns, that changes Matplotlib's global settings."""
        self._drawing = self._thread.submit(_draw, folder)

    def wait(self) -> None:
        """Wait for all that has been started, and let the thread end."""
        self._thread.shutdown()
        self._thread = ThreadPoolExecutor(1)

    def images(self) -> dict[str, bytes] | None:
        """What was drawn, for `run_report`."""
        return self._drawing.result() if self._drawing else None


def _draw(folder: RunFolder) -> dict[str, bytes]:
    from keelrl.analysis.compare.sources import read_candidates
    from keelrl.analysis.report.page import draw_ahead

    return draw_ahead(*read_candidates([str(folder.path)]))


def _load() -> None:
    from keelrl.analysis.report.page import load_templates

    load_templates()
    for name in (
        "keelrl.analysis.compare.sources",
        "matplotlib.backends.backend_svg",
        "scipy.special",
    ):
        importlib.import_module(name)
