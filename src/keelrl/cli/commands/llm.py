"""The commands for language models: align and pairs."""

from typing import Annotated

from typer import Argument, Exit, Option, Typer

import keelrl
from keelrl.cli import options
from keelrl.cli.output import FAILED, answer

commands = Typer()
MODEL_HELP = "A causal language model: its name on the Hugging Face hub, a folder, or a run."
SCORER_METAVAR = "MODEL|FILE.py:NAME"


@commands.command()
def align(
    model: Annotated[str | None, Argument(metavar="MODEL", help=MODEL_HELP)] = None,
    file: Annotated[
        str | None,
        Argument(metavar="FILE", help="Examples, labelled answers, preference pairs or prompts."),
    ] = None,
    algo: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="sft, dpo, simpo, orpo, kto, reward, rlhf or grpo. By default, FILE decides.",
        ),
    ] = None,
    reward: Annotated[
        list[str] | None,
        Option(
            metavar=SCORER_METAVAR,
            help="A function or model to maximise. Given several, grpo adds them up and rlhf "
            "takes the lowest.",
        ),
    ] = None,
    judge: Annotated[
        str | None,
        Option(
            metavar=SCORER_METAVAR,
            help="A model or function that scores answers in evaluations, and is never trained on.",
        ),
    ] = None,
    text: Annotated[
        str | None, Option(metavar="FILE", help="Ordinary text on which to measure perplexity.")
    ] = None,
    prompt: options.PromptColumn = None,
    chosen: options.ChosenColumn = None,
    rejected: options.RejectedColumn = None,
    answer_column: options.AnswerColumn = None,
    label: options.LabelColumn = None,
    steps: Annotated[str | None, Option(metavar="N", help="Updates per seed.")] = None,
    seeds: options.Seeds = None,
    seed: options.FirstSeed = None,
    settings: options.Settings = None,
    config: options.Config = None,
    out: options.NewFolder = None,
    json: options.Json = False,
) -> None:
    """Fine-tune a language model on examples, feedback or a reward, and evaluate it."""
    from keelrl.cli.display.progress import showing_progress
    from keelrl.cli.display.runs import show_run

    with answer(json, show_run) as give, showing_progress() as progress:
        run = keelrl.align(
            model,
            file,
            algo=algo,
            reward=reward or None,
            judge=judge,
            text=text,
            columns=options.given_columns(
                prompt=prompt, chosen=chosen, rejected=rejected, answer=answer_column, label=label
            ),
            steps=steps,
            seeds=seeds,
            seed=seed,
            settings=options.parse_settings(settings),
            config=config,
            out=out,
            callbacks=[progress],
        )
        give(run.summary)


@commands.command()
def pairs(
    model: Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP, show_default=False)],
    prompts: Annotated[
        str,
        Argument(
            metavar="PROMPTS",
            help="A table of prompts, or a text file with one on each line.",
            show_default=False,
        ),
    ],
    judge: Annotated[
        str,
        Option(
            metavar=SCORER_METAVAR,
            help="What compares the answers: a language model, a reward model or a function.",
        ),
    ],
    out: Annotated[str, Option(metavar="FILE", help="A new .jsonl or .json file.")],
    rubric: Annotated[
        str | None,
        Option(metavar="TEXT|FILE", help="The criteria for a judge that is a language model."),
    ] = None,
    prompt: options.PromptColumn = None,
    seed: Annotated[int, Option(metavar="N", help="The random seed for sampling answers.")] = 0,
    settings: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Make preference pairs from sampled answers, labelled by a judge."""
    from keelrl.cli.display.llm import PromptProgress, show_pairs_result

    with answer(json, show_pairs_result) as give:
        result = keelrl.pairs(
            model,
            prompts,
            judge=judge,
            out=out,
            rubric=rubric,
            columns=options.given_columns(prompt=prompt),
            seed=seed,
            settings=options.parse_settings(settings),
            progress=PromptProgress(),
        )
        give(result)
    if not result["pairs"]:
        raise Exit(FAILED)
