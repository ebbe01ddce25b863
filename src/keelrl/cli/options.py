"""Arguments that several commands share."""

from typing import Annotated, Any

from typer import Argument, Option

from keelrl.store.values import as_literal, split_pairs

RunPath = Annotated[str, Argument(metavar="RUN", help="A run folder.", show_default=False)]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
EnvArgs = Annotated[
    list[str] | None,
    Option("--env-arg", metavar="KEY=VALUE", help="An argument for the environment. Repeatable."),
]
Workers = Annotated[
    int | None, Option(metavar="N", help="Worker processes; one per core by default, 0 for none.")
]
EnvAgain = Annotated[
    str | None, Option("--env", metavar="ENV", help="The environment, if the run cannot name it.")
]
AlgoAgain = Annotated[
    str | None,
    Option("--algo", metavar="FILE.py:CLASS", help="Your own algorithm, if it used one."),
]
OneSeed = Annotated[int | None, Option("--seed", metavar="N", help="Use this seed's policy alone.")]
Which = Annotated[str, Option(metavar="best|last|true", help="Which of a seed's policies.")]


def env_args_of(pairs: list[str] | None) -> dict[str, Any]:
    return {key: as_literal(text) for key, text in split_pairs("--env-arg", pairs or []).items()}
