"""Deletes the dead letters of an archive that has been replayed again."""

from collections.abc import Collection

from claimwatch.infra.clients.postgres import Connection

# A record that fails again moves its dead letter to the new run, so one that remains under an earlier run is obsolete.
# `place` starts with the input path, except for an id conflict with a stored post. Such a dead letter is deleted only
# if every input of its run was read again.
_DELETE_SUPERSEDED_SQL = """
    with paths as (
        select run_id, input->>'path' as path, input->>'sha256' as sha256
        from runs, jsonb_array_elements(inputs) input where command = 'replay'
    ), earlier as (
        select old.run_id, old.path, new.path is not null as is_reread,
            coalesce(old.sha256 = new.sha256, false) as is_identical
        from paths old left join paths new on new.run_id = %(run_id)s
            and (old.sha256 = new.sha256 or old.path = new.path and old.path <> 'standard input')
        where old.run_id <> %(run_id)s
    )
    delete from dead_letters d using earlier
    where d.run_id = earlier.run_id and is_reread and (is_identical or source = any(%(sources)s)) and (
        place = path or starts_with(place, path || ', ') or starts_with(place, path || '/')
        or earlier.run_id not in (select run_id from earlier where not is_reread)
    )
"""


def delete_superseded_dead_letters(connection: Connection, run_id: str, sources: Collection[str]) -> None:
    """Delete earlier replays' dead letters for the inputs that the run `run_id` has completely read and stored."""
    connection.execute(_DELETE_SUPERSEDED_SQL, {"run_id": run_id, "sources": list(sources)})
