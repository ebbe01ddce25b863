"""Resolves every choice in a run of `keelrl align`, or refuses it, before training starts."""

import hashlib
import json
import platform
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Literal

import torch

from keelrl.common.formatting import rough
from keelrl.common.settings import values_of
from keelrl.common.storage.align_config import AlignConfig
from keelrl.errors import InputError
from keelrl.llm.data.feedback import Feedback
from keelrl.llm.data.pairs import Answer, Text
from keelrl.llm.model.datasets import Dataset, make_datasets
from keelrl.llm.model.distributed import Distributed
from keelrl.llm.model.evaluation_plan import EvaluationPlan, plan_evaluations
from keelrl.llm.model.feedback_metrics import labels_of
from keelrl.llm.model.forward import ForwardPass
from keelrl.llm.model.loading import ModelSource, find_model, require_causal_lm
from keelrl.llm.model.memory import estimate_memory, require_enough_memory
from keelrl.llm.model.message_fields import unused_fields
from keelrl.llm.model.notes import describe_columns, describe_plan, describe_setup
from keelrl.llm.model.optimizer import batches_in
from keelrl.llm.model.scorers import Scorers, make_scorers
from keelrl.llm.model.tokenization import ChatTokenizer, Example
from keelrl.llm.request import (
    AlignRequest,
    resolve_scorer,
    resolve_settings,
    scorer_reference,
)
from keelrl.llm.settings import GRPO, KTO, AlignSettings, Method, OnlineMethod, Reward
from keelrl.version import __version__

PACKAGES = ("torch", "transformers", "peft", "accelerate")


@dataclass(frozen=True, kw_only=True)
class ResolvedAlignRun:
    """Everything that a seed needs to train, other than the model's weights."""

    config: AlignConfig
    notes: list[str]
    distributed: Distributed
    source: ModelSource
    tokenizer: ChatTokenizer
    method: Method
    settings: AlignSettings
    training: Dataset
    plan: EvaluationPlan
    scorers: Scorers


def resolve_align_run(request: AlignRequest, data: Feedback) -> ResolvedAlignRun:
    """Find the model, choose the defaults, split and tokenise the data, and check the memory."""
    method, settings = resolve_settings(request.algo, request.settings)
    rewards = list(map(resolve_scorer, request.rewards))
    judge = None if request.judge is None else resolve_scorer(request.judge)
    # Functions that the other methods have always taken must stay accepted.
    column_notes = list(
        describe_columns(data, [*rewards, judge], is_strict=isinstance(method, GRPO))
    )
    distributed = Distributed(settings)
    source = find_model(request.model)
    is_reward_model = isinstance(method, Reward)
    if not (is_reward_model and source.is_classifier and source.is_causal):
        require_causal_lm(source)
    tokenizer = ChatTokenizer(source.tokenizer, settings, source.length_limit(settings.max_length))
    settings = _fit_to_model(settings, request, tokenizer.limit, distributed)

    passages = [] if is_reward_model else tokenizer.encode_passages(request.read_paragraphs())
    sets, findings = make_datasets(data, method, settings, tokenizer, passages)
    findings += unused_fields(data, tokenizer)
    label_notes: list[str] = []
    if isinstance(method, KTO):
        method, label_notes = _balance_labels(method, sets.training)

    tokens, answer_tokens = _largest_pass(sets.training, method, tokenizer, settings, distributed)
    memory = estimate_memory(
        source, settings, distributed, tokens=tokens, answer_tokens=answer_tokens
    )
    require_enough_memory(memory, settings)

    steps = request.steps or _default_steps(method, settings, len(sets.training))
    plan = plan_evaluations(
        sets,
        method,
        settings,
        tokenizer,
        # A judge needs whole answers, in every evaluation.
        flexible=[x for x in request.flexible if judge is None or x != "max_new_tokens"],
        steps=steps,
        first_steps=request.first_steps or steps,
        parameters=memory.parameters,
    )
    sizes = {
        "training": len(sets.training),
        "selection": len(plan.selection),
        "test": len(plan.test),
    }
    default_method, default_settings = resolve_settings(request.algo, {})
    defaults = values_of(default_method) | values_of(default_settings)
    defaults["lr"] = method.lora_lr if settings.lora else method.full_lr
    values = values_of(method) | values_of(settings)
    config = AlignConfig(
        model=request.model,
        model_place=source.place,
        file=request.file,
        path=str(Path(request.file).expanduser().resolve()),
        fingerprint=_fingerprint(data, with_columns=isinstance(method, GRPO)),
        columns=request.columns,
        algo=request.algo,
        rewards=list(map(scorer_reference, request.rewards)),
        judge=None if request.judge is None else scorer_reference(request.judge),
        text=str(Path(request.text).expanduser().resolve()) if request.text else request.text,
        steps=steps,
        first_steps=steps,
        seeds=request.seeds,
        settings=values,
        usual={name: defaults[name] for name in request.settings if defaults[name] != values[name]},
        device=distributed.device.type,
        processes=distributed.size,
        versions={"keelrl": __version__, "python": platform.python_version()}
        | {name: metadata.version(name) for name in PACKAGES},
        sizes=sizes,
        findings=[*data.findings, *findings],
        flexible=request.flexible,
    )
    notes = [
        *data.notes,
        *column_notes,
        f"of the {config.rows} in {request.file}, "
        f"{sizes['training']:,} are for training, {sizes['selection']:,} for evaluations during "
        f"training and {sizes['test']:,} for the final test",
        *describe_plan(plan, len(sets.test), settings),
        *label_notes,
        describe_setup(data.prompts, tokenizer, settings, distributed),
        f"it should need {memory}",
    ]
    return ResolvedAlignRun(
        config=config,
        notes=notes,
        distributed=distributed,
        source=source,
        tokenizer=tokenizer,
        method=method,
        settings=settings,
        training=sets.training,
        plan=plan,
        scorers=make_scorers(method, rewards, judge, settings, distributed),
    )


def _fit_to_model(
    settings: AlignSettings, request: AlignRequest, limit: int, distributed: Distributed
) -> AlignSettings:
    """Fill in the settings that depend on the model's length limit and on the hardware."""
    max_new_tokens = settings.max_new_tokens
    if "max_new_tokens" not in request.settings:
        max_new_tokens = min(max_new_tokens, limit // 2)
    elif max_new_tokens >= limit:
        raise InputError(f"max_new_tokens must be below max_length, which is {limit:,}.")
    precision: Literal["bf16", "fp32"] = "bf16" if distributed.dtype == torch.bfloat16 else "fp32"
    return replace(settings, max_length=limit, max_new_tokens=max_new_tokens, precision=precision)


def _default_steps(method: Method, settings: AlignSettings, training_size: int) -> int:
    if isinstance(method, OnlineMethod):
        return method.default_steps
    return settings.epochs * batches_in(training_size, settings.batch_size)


def _balance_labels(method: KTO, training: Dataset) -> tuple[KTO, list[str]]:
    """Fill in the weights that the user left open, so that both labels count the same."""
    good = int(labels_of(training.rows).sum())
    bad = len(training) - good
    if not good or not bad:
        raise InputError(
            f"All {len(training):,} answers for training are {'good' if good else 'bad'}, and kto "
            "needs both labels. Add answers with the other label, or raise most_training."
        )
    if method.good_weight:
        total = good * method.good_weight
    elif method.bad_weight:
        total = bad * method.bad_weight
    else:
        total = max(good, bad)
    good_weight, bad_weight = method.good_weight or total / good, method.bad_weight or total / bad
    note = (
        f"training has {good:,} good and {bad:,} bad answers, with good_weight="
        f"{rough(good_weight)} and bad_weight={rough(bad_weight)}"
    )
    return replace(method, good_weight=good_weight, bad_weight=bad_weight), [note]


def _largest_pass(
    training: Dataset,
    method: Method,
    tokenizer: ChatTokenizer,
    settings: AlignSettings,
    distributed: Distributed,
) -> tuple[int, int]:
    """The tokens in the largest forward pass of training, and how many of them need logits."""
    max_new_tokens = settings.max_new_tokens
    size = -(-settings.batch_size // distributed.size)
    examples = training.examples or [
        Example(prompt, [[0] * max_new_tokens])
        for prompt in tokenizer.encode_prompts(training.prompts[:1000], max_new_tokens)
        for _ in range(method.group_size if isinstance(method, GRPO) else 1)
    ]
    longest = sorted(examples, key=lambda example: -example.tokens)[:size]
    forward_pass = ForwardPass(distributed, tokenizer.pad_id, settings.micro_batch)
    forward_pass.shares_prefixes = settings.share_prompts
    batch = [
        longest[index] for index in forward_pass.micro_batches(longest, range(len(longest)))[0]
    ]
    tokens = forward_pass.token_count(batch)
    answers = sum(len(answer) for x in batch for answer in x.answers)
    if isinstance(method, OnlineMethod) and not settings.micro_batch:
        # Answers that end early let more groups into a pass, until it is full.
        full = max(min(forward_pass.pass_tokens, forward_pass.token_count(longest)), tokens)
        return full, answers * full // tokens
    return tokens, 0 if isinstance(method, Reward) else answers


def _fingerprint(data: Feedback, *, with_columns: bool) -> str:
    """Hash the file's contents and not its bytes, so that its format may change."""

    def content(text: Text) -> object:
        return text if isinstance(text, str) else [x if x.extra else x[:2] for x in text]

    digest = hashlib.sha256()
    for index, prompt in enumerate(data.prompts):
        row = data.rows[index] if data.rows else None
        parts = [content(prompt.text), list(map(content, row.answers if row else ()))]
        if isinstance(row, Answer):
            parts.append(row.is_good)
        if with_columns:
            parts.append(sorted((name, str(cell)) for name, cell in prompt.columns.items()))
        digest.update(json.dumps(parts).encode())
    return digest.hexdigest()
