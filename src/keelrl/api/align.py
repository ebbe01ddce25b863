"""`keelrl.align`, and the part of `keelrl.resume` that continues such a run."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from keelrl.common.config_file import ALIGN_KEYS
from keelrl.common.processes import is_first_process
from keelrl.common.storage.align_config import AlignConfig
from keelrl.common.storage.run_folder import RunFolder
from keelrl.errors import InputError, missing_extra, unknown_name
from keelrl.llm import first_format
from keelrl.llm.data.feedback import Feedback
from keelrl.llm.launch import launch_align_run
from keelrl.llm.request import FLEXIBLE, AlignRequest, ScorerSpec, resolve_settings
from keelrl.llm.settings import DEFAULT_METHODS, method_named
from keelrl.runs.callbacks import Callback
from keelrl.runs.config import arguments
from keelrl.runs.config.arguments import PathLike
from keelrl.runs.config.options import Options, lock_new_folder
from keelrl.runs.results import Run

LLM_PACKAGES = ("torch", "transformers", "peft", "accelerate")


def align(
    model: PathLike | None = None,
    file: PathLike | None = None,
    *,
    algo: str | None = None,
    reward: PathLike | ScorerSpec | Sequence[PathLike | ScorerSpec] | None = None,
    judge: PathLike | ScorerSpec | None = None,
    text: PathLike | None = None,
    columns: Mapping[str, str] | None = None,
    steps: int | str | None = None,
    seeds: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, object] | None = None,
    config: PathLike | None = None,
    out: PathLike | None = None,
    callbacks: Sequence[Callback] = (),
) -> Run:
    """Fine-tune a language model on examples, on feedback, or against a reward.

    `model` is a hub name, a folder or an earlier run. `file` holds examples, labelled answers,
    preference pairs or prompts, and without `algo` its layout chooses the method. `reward` is what
    grpo and rlhf maximise, and `judge` is a score that is only measured. Each is a model, a
    function of `(prompt, answer)` and any columns by name, or a reference such as "file.py:name".
    `text` is a file of ordinary text to measure perplexity on.

    Writes a run folder and returns its `Run`. `run.summary["model"]` is the fine-tuned model's
    folder. See docs/reference/api.md.
    """
    option = Options(config, ALIGN_KEYS)
    if option("model", model) is None or option("file", file) is None:
        raise InputError("Name a model and a file, as in: keelrl align MODEL pairs.jsonl")
    text_file, named_algo = option("text", text), option("algo", algo)
    given = option.settings(settings)
    request = AlignRequest(
        model=arguments.as_name("model", option("model", model)),
        file=arguments.as_name("file", option("file", file)),
        columns=option.table("columns", columns),
        algo="" if named_algo is None else method_named(named_algo),
        steps=arguments.as_steps(option("steps", steps)),
        seeds=option.seeds(seeds, seed),
        settings=given,
        rewards=_as_scorers(option("reward", reward)),
        judge=as_optional_scorer(option("judge", judge)),
        text=arguments.as_name("text", text_file) if text_file else text_file,
        flexible=[name for name in FLEXIBLE if name not in given],
    )
    if request.algo:
        request.require_valid()
    out_folder = option.folder(out)
    require_llm("keelrl align")
    request, data = _read_and_choose_method(request)
    _, shared_settings = resolve_settings(request.algo, request.settings)

    from keelrl.llm.model.loading import isolated_torch_state
    from keelrl.llm.model.resolve import resolve_align_run

    with isolated_torch_state(shared_settings.threads):
        resolved = resolve_align_run(request, data)
        lock = lock_new_folder(out_folder, Path(request.model).name, request.algo)
        with lock if resolved.distributed.is_main_process else nullcontext() as folder:
            return launch_align_run(resolved, resolved.distributed.broadcast(folder), callbacks)


def _read_and_choose_method(request: AlignRequest) -> tuple[AlignRequest, Feedback]:
    """Read the file. If the request names no method, the file's layout chooses one."""
    data = request.read_data()
    if request.algo:
        return request, data
    request = replace(request, algo=DEFAULT_METHODS[data.kind])
    choice = f"{request.file} holds {data.layout}, so the method is {request.algo}"
    try:
        request.require_valid()
    except InputError as error:
        raise InputError(f"{choice}. {error}") from None
    return request, replace(data, notes=[f"{choice}; --algo names another", *data.notes])


def resume_alignment(
    folder: RunFolder,
    *,
    steps: int | str | None,
    seeds: int | None,
    file: PathLike | None,
    model: PathLike | None,
    functions: Mapping[str, object],
    callbacks: Sequence[Callback],
) -> Run:
    """Finish or extend an alignment run. `file` and `model` say where those have moved to."""
    require_llm("This run")
    with folder.locked() if is_first_process() else nullcontext():
        stored = folder.read_align_config()
        total, numbers = arguments.as_totals(stored, steps, seeds)
        if file is None and not Path(stored.path).exists():
            raise InputError(f"The run's file, {stored.path}, is not there. Give it with --file.")
        rewards, judge = _scorers_to_resume_with(stored, functions)
        request = AlignRequest(
            model=stored.model_place if model is None else arguments.as_name("model", model),
            file=stored.path if file is None else arguments.as_name("file", file),
            columns=stored.columns,
            algo=method_named(stored.algo),
            steps=total,
            seeds=numbers,
            settings=first_format.SETTINGS | stored.settings,
            flexible=stored.flexible,
            first_steps=stored.first_steps,
            text=stored.text,
            rewards=rewards,
            judge=judge,
        )
        data = first_format.read_for_resuming(request, stored)

        from keelrl.llm.model.loading import isolated_torch_state
        from keelrl.llm.model.resolve import resolve_align_run

        _, shared_settings = resolve_settings(request.algo, request.settings)
        with isolated_torch_state(shared_settings.threads):
            resolved = resolve_align_run(request, data)
            if resolved.config.fingerprint != stored.fingerprint:
                raise InputError(
                    f"{request.file} has changed since the run began. Give the file as it was with "
                    "--file, or start a new run."
                )
            renewed = ("steps", "seeds", "path", "model_place", "rewards", "judge", "sizes")
            config = replace(stored, **{name: getattr(resolved.config, name) for name in renewed})
            return launch_align_run(replace(resolved, config=config), folder, callbacks)


def _scorers_to_resume_with(
    stored: AlignConfig, functions: Mapping[str, object]
) -> tuple[list[ScorerSpec], ScorerSpec | None]:
    """The run's rewards and judge. Those that came from Python must be in `functions` again."""
    references = {"reward": stored.rewards, "judge": [stored.judge] if stored.judge else []}
    for name in functions:
        if not references.get(name):
            used = [role for role in references if references[role]]
            raise unknown_name("function of this run:", name, used)
    for name, scorers in references.items():
        if name not in functions and any(scorer.startswith("<") for scorer in scorers):
            raise InputError(
                f"This run's {name} came from Python, so give it again: functions={{{name!r}: ...}}"
                f", or --function {name}=file.py:name."
            )
    rewards = _as_scorers(functions.get("reward", stored.rewards))
    return rewards, as_optional_scorer(functions.get("judge", stored.judge))


def _as_scorers(given: object) -> list[ScorerSpec]:
    if given is None:
        return []
    scorers = given if isinstance(given, list | tuple) else [given]
    return [_as_scorer(scorer) for scorer in scorers]


def _as_scorer(given: object) -> ScorerSpec:
    if isinstance(given, os.PathLike):
        return os.fspath(given)
    if callable(given) or (isinstance(given, str) and given):
        return given
    raise InputError(f"A reward or a judge must be a model or a function, not {given!r:.80}.")


def as_optional_scorer(given: object) -> ScorerSpec | None:
    """Check a user's reward or judge, which may be None. A path becomes a string."""
    return None if given is None else _as_scorer(given)


def require_llm(need: str) -> None:
    """Raise an error that says what to install, unless the llm extra is there."""
    if not all(map(importlib.util.find_spec, LLM_PACKAGES)):
        raise missing_extra(need, "llm", " ".join(LLM_PACKAGES))
