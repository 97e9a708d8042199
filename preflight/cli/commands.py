"""The `preflight` command. Each subcommand has a module of its name, and returns its exit status."""

from __future__ import annotations

from importlib import import_module

import click

from preflight import __version__
from preflight.cli.flags import canonical_flag
from preflight.cli.output import show

NAMES = ("check", "try", "run", "fit", "explain", "env", "cluster")


def subcommand(name: str) -> click.Command:
    module = "trial" if name == "try" else name  # which is a keyword
    command: click.Command = getattr(import_module(f"preflight.cli.{module}"), module)
    return command


class _OnDemand(click.Group):
    """A group that imports a subcommand only when it is needed, so that a check doesn't wait for the others."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return subcommand(cmd_name) if cmd_name in NAMES else None


@click.group(
    cls=_OnDemand,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": canonical_flag},
)
@click.version_option(__version__, message="preflight %(version)s")
@click.pass_context
def cli(context: click.Context) -> None:
    """Will this fine-tuning job load and train on this machine?

    \b
    Examples:
      preflight check --model chatglm2-6b --quant 4bit
      preflight try -- python train.py
      preflight fit --model qwen2.5-7b
      preflight env
      preflight explain train.log
    """
    if context.invoked_subcommand is None:
        show(context.get_help())
