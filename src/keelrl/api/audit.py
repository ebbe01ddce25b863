"""`keelrl.audit`."""

from collections.abc import Mapping
from pathlib import Path

from keelrl.common.formatting import listed
from keelrl.common.parsing import require_number
from keelrl.errors import InputError
from keelrl.llm.data.audit import AnswerAudit, PreferenceAudit, audit_answers, audit_pairs
from keelrl.llm.data.cleaning import SUFFIXES, write_cleaned
from keelrl.llm.data.feedback import feedback_in, open_feedback, refuse_plain_text
from keelrl.llm.data.opening import holds_feedback
from keelrl.llm.data.pairs import AnswerFile
from keelrl.llm.data.quality import find_flaws
from keelrl.offline_rl.arguments import LogLike, locate_log
from keelrl.offline_rl.audit import LogAudit, audit_log
from keelrl.runs.config import arguments
from keelrl.runs.config.arguments import PathLike


def audit(
    file: LogLike,
    *,
    columns: Mapping[str, object] | None = None,
    gamma: float = 0.99,
    out: PathLike | None = None,
    keep_lengths: bool = False,
) -> PreferenceAudit | AnswerAudit | LogAudit:
    """Say how a log or a file of feedback was read, and whether it is fit to learn from.

    `file` is a path, or a pandas or Polars frame. The result's `kind` says what it holds.
    `columns` names the columns that should not be guessed. `gamma` is the discount for a log's
    returns. For preference pairs, `out` writes a cleaned copy, whose lengths are balanced unless
    `keep_lengths` is set.
    """
    given = arguments.as_mapping("columns", columns)
    wanted = locate_log(file, given)
    path = wanted.path
    if holds_feedback(path, given):
        target = None if out is None else arguments.as_new_file("out", out, *SUFFIXES)
        return _audit_feedback(path, given, target, balance=not keep_lengths)

    from keelrl.offline_rl.logs.reading import read_log

    gamma = require_number("gamma", gamma, 0, 1)
    try:
        log = read_log(wanted.path, wanted.columns)
    except InputError as error:
        if given or "--action" not in str(error):
            raise
        hint = "If it holds text, give --prompt with --chosen and --rejected, or with --answer."
        raise InputError(f"{error} {hint}") from None
    if out is not None:
        raise InputError(f"--out is for preference pairs, and {wanted.file} is a log. Drop it.")
    return audit_log(log, gamma)


def _audit_feedback(
    path: Path, given: Mapping[str, str], out: Path | None, *, balance: bool
) -> PreferenceAudit | AnswerAudit:
    table = open_feedback(path, given)
    file = feedback_in(table, given)
    if file is None:
        refuse_plain_text(table, given)
        raise InputError(
            f"{path} has no column of answers; it has {listed(filter(None, table.columns), 20)}. "
            "Name them with --chosen and --rejected, or with --answer. Prompts alone are for "
            "`keelrl pairs`, or for `keelrl align ... --algo grpo` with --reward."
        )
    if isinstance(file, AnswerFile):
        if out:
            raise InputError(f"--out is for pairs, and {path} holds {file.layout}. Drop it.")
        return audit_answers(file)
    flaws = find_flaws(file.pairs)
    result = audit_pairs(file, flaws)
    if out:
        result["cleaned"] = write_cleaned(file, flaws, out, balance=balance)
    return result
