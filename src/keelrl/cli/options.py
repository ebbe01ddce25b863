"""The arguments and flags that several commands share, with their help texts."""

from typing import Annotated, Any

from typer import Argument, Option

from keelrl.common.parsing import as_literal, split_pairs
from keelrl.errors import InputError

ENV_HELP = "A Gymnasium id, or a class or function as module:name or path/to/file.py:name."
Env = Annotated[str | None, Argument(metavar="ENV", help=ENV_HELP)]
Algo = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="An algorithm from `keelrl list`, or your own as file.py:Class. "
        "By default, one that suits the task.",
    ),
]
Steps = Annotated[
    str | None, Option(metavar="N", help="Training steps per seed, as in 100000, 100k or 1e5.")
]
Time = Annotated[
    str | None,
    Option(
        "--time",
        metavar="TIME",
        help="The time for the whole command, as in 90s, 2m or 1h. Without --algo, keelrl also "
        "chooses the set-up.",
    ),
]
Addons = Annotated[
    list[str] | None,
    Option("--with", metavar="ADDON", help="An add-on from `keelrl list`. Repeatable."),
]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="Train on a Ray cluster; `local` starts one here.")
]
RunPath = Annotated[str, Argument(metavar="RUN", help="A run folder.", show_default=False)]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
EnvArgs = Annotated[
    list[str] | None,
    Option("--env-arg", metavar="KEY=VALUE", help="An argument for the environment. Repeatable."),
]
OTHER_POLICY_FORMS = (
    "file.py:function from observation to action, an .onnx file, or a Stable-Baselines3 .zip "
    "(loading one runs its pickled code)"
)
POLICY_FORMS = f"a run folder, {OTHER_POLICY_FORMS}"
RunOrPolicy = Annotated[
    str, Argument(metavar="RUN", help=f"Any policy: {POLICY_FORMS}.", show_default=False)
]
Baselines = Annotated[
    list[str] | None,
    Option("--baseline", metavar="REF", help=f"A policy to beat: {POLICY_FORMS}. Repeatable."),
]
Metrics = Annotated[
    list[str] | None,
    Option(
        "--metric",
        metavar="KEY",
        help="A key of the environment's info to report beside the return. KEY:sum, KEY:mean or "
        "KEY:last says how an episode's values become one number. Repeatable.",
    ),
]
Limits = Annotated[
    list[str] | None,
    Option(
        "--limit",
        metavar="KEY=VALUE",
        help="The most that a cost in the environment's info may total in an episode, on average. "
        "Repeatable.",
    ),
]
EvalEnv = Annotated[
    str | None, Option(metavar="ENV", help="A validation environment, which chooses checkpoints.")
]
EvalEnvArgs = Annotated[
    list[str] | None,
    Option(
        "--eval-env-arg",
        metavar="KEY=VALUE",
        help="An argument for --eval-env or, without that, a change that turns the training "
        "environment into one. Repeatable.",
    ),
]
TestEnv = Annotated[
    str | None,
    Option(metavar="ENV", help="A test environment, which is played once, for the final score."),
]
TestEnvArgs = Annotated[
    list[str] | None,
    Option(
        "--test-env-arg",
        metavar="KEY=VALUE",
        help="An argument for --test-env or, without that, a change that turns the training "
        "environment into one. Repeatable.",
    ),
]
Workers = Annotated[
    int | None, Option(metavar="N", help="Worker processes; one per core by default, 0 for none.")
]
EnvAgain = Annotated[
    str | None,
    Option("--env", metavar="ENV", help="The environment, if it has moved or you want another."),
]
AlgoAgain = Annotated[
    str | None,
    Option("--algo", metavar="FILE.py:CLASS", help="Your own algorithm, if the run used one."),
]
Seeds = Annotated[int | None, Option(metavar="N", help="How many seeds to train; one by default.")]
FirstSeed = Annotated[int | None, Option(metavar="FIRST", help="The first seed; 0 by default.")]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a setting; `keelrl list NAME` shows them. Repeatable.",
    ),
]
Config = Annotated[
    str | None, Option(metavar="FILE.toml", help="Read options from this file. Flags override it.")
]
NewFolder = Annotated[
    str | None, Option(metavar="DIR", help="A new folder for the results; by default under runs/.")
]
TargetReturn = Annotated[
    float | None,
    Option(metavar="RETURN", help="For a Decision Transformer (dt): the return to aim for."),
]
OneSeed = Annotated[
    int | None, Option("--seed", metavar="N", help="Use only the policy of this seed of the run.")
]
Which = Annotated[
    str,
    Option(
        metavar="best|last|true",
        help="Which saved policy to use: the best in evaluation, the last, or the best "
        "on --true-metric.",
    ),
]
PromptColumn = Annotated[str | None, Option(metavar="NAME", help="The column of prompts.")]
ChosenColumn = Annotated[
    str | None, Option(metavar="NAME", help="The column of preferred answers.")
]
RejectedColumn = Annotated[
    str | None, Option(metavar="NAME", help="The column of rejected answers.")
]
AnswerColumn = Annotated[
    str | None,
    Option("--answer", metavar="NAME", help="The column of single answers, or of conversations."),
]
LabelColumn = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The column that labels each answer good or bad, or scores it. not:NAME inverts it.",
    ),
]


def given_columns(**columns: str | None) -> dict[str, str]:
    """Keep the columns that the user named, by their roles."""
    return {role: name for role, name in columns.items() if name is not None}


def parse_settings(pairs: list[str] | None) -> dict[str, str]:
    """Parse the --set flags. The values stay text, since only each setting knows its type."""
    return split_pairs("--set", pairs or [])


def parse_env_args(pairs: list[str] | None, flag: str = "--env-arg") -> dict[str, object]:
    """Parse an environment's arguments, reading each value as a literal where it is one."""
    return {key: as_literal(text) for key, text in split_pairs(flag, pairs or []).items()}


def parse_limits(pairs: list[str] | None) -> dict[str, Any]:
    """Parse the --limit flags. A repeated key would lose a limit, so it is refused."""
    limits = split_pairs("--limit", pairs or [])
    if len(limits) < len(pairs or []):
        raise InputError("--limit has the same key twice. Give one limit for each key.")
    return limits
