"""Makes `train --task TASK` and `evaluate --task TASK` aliases of the subcommands of `topics` and `authors`."""

import importlib
from typing import Any

import click

_ALIASES = {"topics": ("topics", []), "authors": ("authors", []), "both": ("topics", ["--with-authors"])}
"""By task: the command group, and the arguments to add."""


class TaskAliasCommand(click.Command):
    """A command for rumour models. If `--task` names another task, that task's subcommand runs instead."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        help_text = "What to model. The other tasks have their own options: add --help to see them."
        tasks = click.Choice(["rumours", *_ALIASES])
        self.params.append(click.Option(["--task"], type=tasks, default="rumours", expose_value=False, help=help_text))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for index, argument in enumerate(args):
            option, equals_sign, inline_value = argument.partition("=")
            task = inline_value if equals_sign else "".join(args[index + 1 : index + 2])
            if option == "--task" and task in _ALIASES:
                group_name, extra_args = _ALIASES[task]
                group = importlib.import_module(f"claimwatch.pipeline.cli.commands.{group_name}").command
                subcommand = group.commands[ctx.info_name]
                forwarded_args = [*extra_args, *args[:index], *args[index + (1 if equals_sign else 2) :]]
                with subcommand.make_context(f"{ctx.info_name} --task {task}", forwarded_args, ctx.parent) as context:
                    subcommand.invoke(context)
                ctx.exit()
        return super().parse_args(ctx, args)
