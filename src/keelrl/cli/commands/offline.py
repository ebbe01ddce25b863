"""The commands for logs of decisions: record, audit, offline and estimate."""

from typing import Annotated

from typer import Argument, Option, Typer

import keelrl
from keelrl.cli import options
from keelrl.cli.column_flags import with_column_flags
from keelrl.cli.output import answer

commands = Typer()
LOG_HELP = (
    "A log of decisions: CSV, TSV, Excel, JSON Lines, any of those gzipped, Parquet or a folder of "
    "its parts, NPZ, HDF5, or a Minari data set."
)
LogFile = Annotated[str, Argument(metavar="FILE", help=LOG_HELP, show_default=False)]


@commands.command()
def record(
    run: options.RunOrPolicy,
    out: Annotated[
        str,
        Option(
            metavar="FILE",
            help="The log to write: .csv, .tsv, .parquet, .jsonl or .npz.",
            show_default=False,
        ),
    ],
    episodes: Annotated[str, Option(metavar="N", help="How many episodes to record.")] = "100",
    noise: Annotated[
        float,
        Option(
            metavar="X",
            help="Exploration. For discrete actions, the chance of a random one. For "
            "continuous actions, the standard deviation of added noise.",
        ),
    ] = 0.0,
    first: Annotated[
        int, Option(metavar="N", help="The first episode's id, which also seeds the environment.")
    ] = 0,
    seed: options.OneSeed = None,
    which: options.Which = "best",
    env: options.EnvAgain = None,
    env_args: options.EnvArgs = None,
    algo: options.AlgoAgain = None,
    json: options.Json = False,
) -> None:
    """Roll out a run's policy or any other, and write its decisions to a log."""
    from keelrl.cli.display.offline import show_recording

    with answer(json, show_recording) as give:
        result = keelrl.record(
            run,
            out=out,
            episodes=episodes,
            noise=noise,
            first=first,
            seed=seed,
            which=which,
            env=env,
            env_args=options.parse_env_args(env_args),
            algo=algo,
        )
        give(result)


@commands.command()
@with_column_flags
def audit(
    file: Annotated[str, Argument(metavar="FILE", help="A log, or a file of feedback.")],
    columns: dict[str, object],
    out: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="For preference pairs: write a copy without the flawed ones, "
            "balanced so that length does not predict the winner.",
        ),
    ] = None,
    keep_lengths: Annotated[
        bool, Option("--keep-lengths", help="With --out, do not drop pairs to balance lengths.")
    ] = False,
    prompt: options.PromptColumn = None,
    chosen: options.ChosenColumn = None,
    rejected: options.RejectedColumn = None,
    answers: options.AnswerColumn = None,
    label: options.LabelColumn = None,
    gamma: Annotated[float, Option(metavar="G", help="The discount factor.")] = 0.99,
    json: options.Json = False,
) -> None:
    """Say whether a log or a file of feedback is fit to learn from."""
    from keelrl.cli.display.audit import show_audit

    with answer(json, show_audit) as give:
        columns |= options.given_columns(
            prompt=prompt, chosen=chosen, rejected=rejected, answer=answers, label=label
        )
        give(keelrl.audit(file, columns=columns, gamma=gamma, out=out, keep_lengths=keep_lengths))


@commands.command()
@with_column_flags
def offline(
    columns: dict[str, object],
    file: Annotated[str | None, Argument(metavar="FILE", help=LOG_HELP)] = None,
    algo: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="reward-model (the default for a one-step log), iql (the default for longer "
            "episodes), bc, cql, td3-bc or dt.",
        ),
    ] = None,
    env: Annotated[
        str | None,
        Option(
            "--env",
            metavar="ENV",
            help="Score the policy in this environment. Without it, the policy's value is "
            "estimated from held-out episodes of the log.",
        ),
    ] = None,
    env_args: options.EnvArgs = None,
    steps: Annotated[str | None, Option(metavar="N", help="Updates per seed.")] = None,
    seeds: options.Seeds = None,
    seed: options.FirstSeed = None,
    settings: options.Settings = None,
    config: options.Config = None,
    workers: options.Workers = None,
    out: options.NewFolder = None,
    json: options.Json = False,
) -> None:
    """Learn a policy from a log of decisions."""
    from keelrl.cli.display.progress import showing_progress
    from keelrl.cli.display.runs import show_run

    with answer(json, show_run) as give, showing_progress() as progress:
        run = keelrl.offline(
            file,
            algo=algo,
            columns=columns,
            env=env,
            env_args=options.parse_env_args(env_args),
            steps=steps,
            seeds=seeds,
            seed=seed,
            settings=options.parse_settings(settings),
            config=config,
            workers=workers,
            out=out,
            callbacks=[progress],
        )
        give(run.summary)


@commands.command()
@with_column_flags
def estimate(
    run: Annotated[
        str,
        Argument(
            metavar="RUN",
            help=f"`uniform` for a random policy, or any policy: {options.POLICY_FORMS}.",
            show_default=False,
        ),
    ],
    file: LogFile,
    columns: dict[str, object],
    baselines: options.Baselines = None,
    gamma: Annotated[
        float | None, Option(metavar="G", help="The discount factor; by default the run's.")
    ] = None,
    bandwidth: Annotated[
        float | None,
        Option(
            metavar="X",
            help="For continuous actions: how near a logged action must be to the policy's "
            "to count as a match; at most 0.2 by default.",
        ),
    ] = None,
    seed: options.OneSeed = None,
    which: options.Which = "best",
    env: Annotated[
        str | None,
        Option(
            "--env",
            metavar="ENV",
            help="For a policy that is not a run: the environment whose spaces it was made for.",
        ),
    ] = None,
    env_args: options.EnvArgs = None,
    algo: options.AlgoAgain = None,
    json: options.Json = False,
) -> None:
    """Estimate a policy's value from a log alone."""
    from keelrl.cli.display.offline import show_estimate

    with answer(json, show_estimate) as give:
        result = keelrl.estimate(
            run,
            file,
            columns=columns,
            baselines=baselines,
            gamma=gamma,
            bandwidth=bandwidth,
            seed=seed,
            which=which,
            env=env,
            env_args=options.parse_env_args(env_args),
            algo=algo,
        )
        give(result)
