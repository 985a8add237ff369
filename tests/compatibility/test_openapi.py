"""Every operation, parameter and schema property of the 0.1.0 API still exists. Additions are allowed."""

import re
import subprocess

import pytest
import requests

from tests.compatibility.support import assert_compatible, load_fixture

RELEASED = load_fixture("openapi.json")
OPERATIONS = [(path, method) for path, methods in RELEASED["paths"].items() for method in methods]
DOCUMENTATION_KEYS = {"title", "summary", "description"}
# FastAPI generates this schema, and the API's own 422 responses do not follow it.
FRAMEWORK_SCHEMA = "#/components/schemas/HTTPValidationError"


def resolve_schema(node, document):
    """Inline each `$ref` and drop documentation. Lists that may grow become objects."""
    if isinstance(node, list):
        return [resolve_schema(element, document) for element in node]
    if not isinstance(node, dict):
        return node
    resolved = {}
    for key, value in node.items():
        if key == "$ref":
            if value != FRAMEWORK_SCHEMA:
                resolved |= resolve_schema(document["components"]["schemas"][value.rpartition("/")[2]], document)
        elif key == "properties":
            resolved[key] = {name: resolve_schema(schema, document) for name, schema in value.items()}
        elif key == "parameters":
            resolved[key] = {parameter["name"]: resolve_schema(parameter, document) for parameter in value}
        elif key in ("enum", "required") and isinstance(value, list):
            resolved[key] = dict.fromkeys(value, True)
        elif key not in DOCUMENTATION_KEYS:
            resolved[key] = resolve_schema(value, document)
    return resolved


def list_required_inputs(operation):
    parameters = {name for name, parameter in operation.get("parameters", {}).items() if parameter["required"]}
    bodies = operation.get("requestBody", {}).get("content", {}).values()
    return parameters | {name for body in bodies for name in body["schema"].get("required", ())}


@pytest.fixture(scope="module")
def served_document(new_deployment):
    deployment = new_deployment()
    try:
        server = deployment.start_command("serve", "--port", 0, stderr=subprocess.PIPE)
        url = next((match[0] for line in server.stderr if (match := re.search(r"http://127\S+/", line))), None)
        assert url, "`serve` exited without printing its URL"
        with requests.Session() as session:
            session.trust_env = False  # no proxy for loopback
            return session.get(f"{url}openapi.json", timeout=30).json()
    finally:
        deployment.close()


@pytest.mark.parametrize(("path", "method"), OPERATIONS)
def test_operation_keeps_its_id_parameters_and_schemas(path, method, served_document):
    actual = resolve_schema(served_document["paths"][path][method], served_document)
    expected = resolve_schema(RELEASED["paths"][path][method], RELEASED)
    assert_compatible(actual, expected, tolerance=0)
    assert list_required_inputs(actual) == list_required_inputs(expected)
