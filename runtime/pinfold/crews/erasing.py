"""Remove a crew from the store. The audit log keeps its records."""

from pinfold.crews.storage import CrewStore, work_kind
from pinfold.store.sessions import descendants


def erase_crew(store: CrewStore, crew: int) -> None:
    with store.transaction():
        for (session_id,) in store.query("SELECT id FROM work WHERE kind = ?", work_kind(crew)):
            for each in (session_id, *descendants(store, session_id)):
                store.query("DELETE FROM requests WHERE session = ?", each)
                store.query("DELETE FROM sessions WHERE id = ?", each)
        store.query("DELETE FROM work WHERE kind = ?", work_kind(crew))
        for table in ("crew_events", "crew_counters", "crew_firings"):
            store.query(f"DELETE FROM {table} WHERE crew = ?", crew)
        store.query("DELETE FROM crews WHERE number = ?", crew)
