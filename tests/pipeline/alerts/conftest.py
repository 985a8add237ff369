from tests.support.database_fixtures import deployment, run_cli  # noqa: F401
