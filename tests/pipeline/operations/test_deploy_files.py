"""The files in infra/deploy and docs/settings.md agree with the program."""

import re
from pathlib import Path

import click
import pytest
import yaml

from claimwatch.pipeline.cli.main import main
from claimwatch.schemas.kafka_topics import INPUT_TOPICS, get_group_name, get_topic_name
from claimwatch.schemas.settings import Settings

REPOSITORY_ROOT = Path(__file__).parents[3]
DEPLOY_DIRECTORY = REPOSITORY_ROOT / "infra/deploy"
PACKAGES = ("schemas", "models", "agents", "infra", "pipeline")
COMPOSE_SERVICES = yaml.safe_load((DEPLOY_DIRECTORY / "compose.yaml").read_text())["services"].values()
KUSTOMIZATION = yaml.safe_load((DEPLOY_DIRECTORY / "kubernetes/kustomization.yaml").read_text())
MANIFESTS = [
    manifest
    for file_name in KUSTOMIZATION["resources"]
    for manifest in yaml.safe_load_all((DEPLOY_DIRECTORY / "kubernetes" / file_name).read_text())
]
CONTAINER_ARGUMENTS = [service["command"] for service in COMPOSE_SERVICES if service["image"] == "claimwatch"]
CONTAINER_ARGUMENTS += [
    manifest["spec"]["template"]["spec"]["containers"][0]["args"]
    for manifest in MANIFESTS
    if "template" in manifest.get("spec", {})
]


def find_variables(paths):
    return {name for path in paths for name in re.findall(r"\bCLAIMWATCH_[A-Z_]*[A-Z]\b", path.read_text())}


@pytest.mark.parametrize("arguments", CONTAINER_ARGUMENTS, ids=" ".join)
def test_container_arguments_parse(arguments):
    command, context = main, click.Context(main)
    while isinstance(command, click.Group):
        command, arguments = command.get_command(context, arguments[0]), arguments[1:]
    assert command.make_context("claimwatch", list(arguments)).args == []


def test_keda_scales_each_role_by_the_lag_of_its_stages():
    triggers = {
        (manifest["spec"]["scaleTargetRef"]["name"], trigger["metadata"]["consumerGroup"], trigger["metadata"]["topic"])
        for manifest in MANIFESTS
        if manifest["kind"] == "ScaledObject"
        for trigger in manifest["spec"]["triggers"]
    }
    target_by_stage = {"resolve": "claimwatch-agents", "assemble": "claimwatch-agents", "scorer": "claimwatch-scorer"}
    assert triggers == {
        (target_by_stage[stage], get_group_name(Settings(), stage), get_topic_name(Settings(), topic))
        for stage, topic in INPUT_TOPICS.items()
    }
    deployment_names = {manifest["metadata"]["name"] for manifest in MANIFESTS if manifest["kind"] == "Deployment"}
    assert set(target_by_stage.values()) <= deployment_names


def test_compose_publishes_ports_on_loopback_only():
    ports = [port for service in COMPOSE_SERVICES for port in service.get("ports", ())]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)


def test_settings_page_lists_every_variable_and_its_default():
    page = (REPOSITORY_ROOT / "docs/settings.md").read_text()
    documented_defaults = dict(re.findall(r"^\| `(CLAIMWATCH_\w+)` \|(.*?)\|", page, re.MULTILINE))
    source_variables = find_variables(path for name in PACKAGES for path in (REPOSITORY_ROOT / name).rglob("*.py"))
    assert set(documented_defaults) == source_variables | set(Settings.__struct_encode_fields__)
    assert find_variables(DEPLOY_DIRECTORY.rglob("*.yaml")) <= set(documented_defaults)
    for name, default in Settings().to_environment().items():
        assert not default or name == "CLAIMWATCH_HOME" or documented_defaults[name].strip(" `") == default
