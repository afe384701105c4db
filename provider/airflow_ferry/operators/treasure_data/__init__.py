"""Operators for Treasure Data."""

from airflow_ferry.operators.treasure_data.base import TreasureDataJobLink
from airflow_ferry.operators.treasure_data.connector import TreasureDataConnectorOperator
from airflow_ferry.operators.treasure_data.ddl import TreasureDataDdlOperator
from airflow_ferry.operators.treasure_data.export import (
    TreasureDataResultExportOperator,
    TreasureDataTableExportOperator,
)
from airflow_ferry.operators.treasure_data.load import TreasureDataLoadOperator
from airflow_ferry.operators.treasure_data.query import (
    TreasureDataQueryOperator,
    TreasureDataSavedQueryOperator,
)

__all__ = [
    "TreasureDataConnectorOperator",
    "TreasureDataDdlOperator",
    "TreasureDataJobLink",
    "TreasureDataLoadOperator",
    "TreasureDataQueryOperator",
    "TreasureDataResultExportOperator",
    "TreasureDataSavedQueryOperator",
    "TreasureDataTableExportOperator",
]
