"""Every command, argument, option and environment variable of 0.1.0 still exists. Additions are allowed."""

import json

import click
import msgspec
import pytest

from claimwatch.pipeline.cli.main import main
from claimwatch.schemas.settings import Settings
from tests.compatibility.support import FIXTURES, assert_compatible, load_fixture

COMMANDS = load_fixture("commands.json")
VARIABLES = load_fixture("variables.json")
TYPE_ATTRIBUTES = ("min", "max", "min_open", "max_open", "case_sensitive", "file_okay", "dir_okay", "allow_dash")


def find_command(command_line):
    command = main
    for name in command_line.split()[1:]:
        command = command.get_command(click.Context(command), name)
        assert command is not None, f"`{command_line}` no longer exists"
    return command


def describe_parameter(parameter):
    """What a script depends on. The Python name and the help text are left out."""
    info = parameter.to_info_dict()
    description = {key: info[key] for key in ("required", "nargs", "multiple", "default", "envvar")}
    description |= {"is_flag": info.get("is_flag", False), "type": info["type"]["param_type"]}
    description |= {key: info["type"][key] for key in TYPE_ATTRIBUTES if key in info["type"]}
    if "choices" in info["type"]:
        description["choices"] = dict.fromkeys(info["type"]["choices"], True)  # an object, so that it may grow
    return json.loads(json.dumps(description, default=str))


def describe_command(command):
    """Arguments by position, and options by flag."""
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    options = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
    return {
        "arguments": {str(index): describe_parameter(argument) for index, argument in enumerate(arguments)},
        "options": {
            flag: describe_parameter(option) for option in options for flag in (*option.opts, *option.secondary_opts)
        },
    }


@pytest.mark.parametrize("command_line", COMMANDS)
def test_command_keeps_its_parameters(command_line):
    assert_compatible(describe_command(find_command(command_line)), COMMANDS[command_line], tolerance=0)


def test_settings_keep_their_variables_and_defaults():
    assert_compatible(msgspec.to_builtins(Settings()), VARIABLES["defaults"], tolerance=0)


def test_settings_are_read_from_their_variables():
    environment = {name: str(value) for name, value in VARIABLES["examples"].items()}
    assert_compatible(msgspec.to_builtins(Settings.from_environment(environment)), VARIABLES["examples"], tolerance=0)


def test_variables_outside_settings_are_still_documented():
    manual = "".join(path.read_text(encoding="utf-8") for path in (FIXTURES.parents[2] / "docs").rglob("*.md"))
    assert [name for name in VARIABLES["other"] if name not in manual] == []
