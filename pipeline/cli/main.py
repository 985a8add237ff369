"""The `claimwatch` command. Each subcommand is a module of `commands` that defines `command`.

Those modules import their heavy libraries inside the function, so that `--help` is fast.
"""

import gc
import importlib
import pkgutil

import click

from claimwatch.infra.local_stack.errors import StackError
from claimwatch.pipeline.cli import commands
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.labels import RUMOUR_DEFINITION

_INFERENCE_COMMANDS = frozenset({"demo", "model", "replay", "score", "scorer", "serve", "show", "watch"})
"""These load a rumour model to serve it. The commands that train keep torch's defaults, and use every core."""


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (ClaimwatchError, StackError) as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_LazyGroup,
    help=f"Track rumours: grow a reply tree for each claim, and record how its verdict changes.\n\n{RUMOUR_DEFINITION}",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="claimwatch")
@click.pass_context
def main(context: click.Context) -> None:
    from claimwatch.pipeline.console.output import print_progress

    context.with_resource(print_progress())
    gc.set_threshold(20_000)  # At Python's default, garbage collection slows a command that reads many posts.
    if context.invoked_subcommand in _INFERENCE_COMMANDS:
        from claimwatch.pipeline.scoring.model_loader import configure_torch_environment

        configure_torch_environment()
