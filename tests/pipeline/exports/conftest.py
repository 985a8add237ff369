from tests.support.database_fixtures import archive_path, deployment, replayed, run_cli  # noqa: F401
