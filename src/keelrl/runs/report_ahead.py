"""Does what it can of a run's report in a thread, while the launcher only waits for workers."""

import importlib
from concurrent.futures import Future, ThreadPoolExecutor

from keelrl.common.storage.run_folder import RunFolder


class ReportAhead:
    """Loads the report's libraries, and draws the plots that need no baselines."""

    def __init__(self) -> None:
        self._loading: Future[None] | None = None

    def load(self) -> None:
        """Start loading, unless that has begun. It takes most of a second."""
        if not self._loading:
            thread = ThreadPoolExecutor(1)
            self._loading = thread.submit(_load)
            thread.shutdown(wait=False)

    def wait(self) -> None:
        if self._loading:
            self._loading.result()

    def draw(self, folder: RunFolder) -> dict[str, bytes]:
        """The images for `run_report`. It changes Matplotlib's global settings while it draws."""
        self.wait()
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
