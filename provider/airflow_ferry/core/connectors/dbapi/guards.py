"""What some systems' catalogues can say of a table, even through an unknown driver."""

from __future__ import annotations

from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.sql.database import Database

_CASCADES = {
    "postgres": """
        SELECT c.relname FROM pg_constraint k JOIN pg_class c ON c.oid = k.conrelid
        WHERE k.confdeltype IN ('c', 'n', 'd') AND k.confrelid IN (
            SELECT {sql}::regclass UNION SELECT inhrelid FROM pg_inherits
            WHERE inhparent = {sql}::regclass)""",
    "mysql": """
        SELECT table_name FROM information_schema.referential_constraints
        WHERE delete_rule NOT IN ('NO ACTION', 'RESTRICT') AND referenced_table_name = {name}
            AND unique_constraint_schema = COALESCE({schema}, DATABASE())""",
    "sqlite": """
        SELECT m.name FROM sqlite_master m, pragma_foreign_key_list(m.name) k, pragma_foreign_keys p
        WHERE k."table" = {name} COLLATE NOCASE AND p.foreign_keys
            AND k.on_delete NOT IN ('NO ACTION', 'RESTRICT')""",
    "tsql": """
        SELECT OBJECT_NAME(parent_object_id) FROM sys.foreign_keys
        WHERE referenced_object_id = OBJECT_ID({sql}) AND delete_referential_action <> 0""",
    "oracle": """
        SELECT child.table_name FROM all_constraints child JOIN all_constraints parent
            ON parent.owner = child.r_owner AND parent.constraint_name = child.r_constraint_name
        WHERE child.delete_rule <> 'NO ACTION' AND parent.table_name = {name}
            AND parent.owner = COALESCE({schema}, SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA'))""",
}


def cascades(db: Database, table: TableName) -> list[TableName]:
    if db.system not in _CASCADES:
        return []
    parts = {"sql": db.qualified(table), "name": table.name, "schema": table.schema}
    query = _CASCADES[db.system].format_map({k: db.literal(v) for k, v in parts.items()})
    return [table.sibling(name) for (name,) in db.execute(query)]


def hides_rows(db: Database, table: TableName) -> bool:
    """Whether PostgreSQL's row-level security applies to this role."""
    if db.system != "postgres" or not db.execute(
        "SELECT 1 FROM pg_settings WHERE name = 'row_security'"  # Redshift, for one, has none.
    ):
        return False
    return bool(db.execute(f"SELECT row_security_active({db.literal(db.qualified(table))})")[0][0])
