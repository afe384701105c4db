"""Datasets in OpenLineage's terms. Only the OpenLineage provider causes this to be imported."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow.providers.openlineage.extractors import OperatorLineage
from openlineage.client.event_v2 import InputDataset, OutputDataset
from openlineage.client.facet_v2 import output_statistics_output_dataset as statistics
from openlineage.client.facet_v2 import schema_dataset

from airflow_ferry.reporting.datasets import Dataset


def operator_lineage(
    inputs: Sequence[Dataset], outputs: Sequence[Dataset]
) -> OperatorLineage[Any, Any]:
    return OperatorLineage(
        inputs=[InputDataset(*each.lineage_name, facets=_schema(each)) for each in inputs],
        outputs=[
            OutputDataset(*each.lineage_name, facets=_schema(each), outputFacets=_counts(each))
            for each in outputs
        ],
    )


def _schema(dataset: Dataset) -> dict[str, Any]:
    fields = [schema_dataset.SchemaDatasetFacetFields(*column) for column in dataset.columns]
    return {"schema": schema_dataset.SchemaDatasetFacet(fields=fields)} if fields else {}


def _counts(dataset: Dataset) -> dict[str, Any]:
    facet = statistics.OutputStatisticsOutputDatasetFacet(rowCount=dataset.rows)
    return {} if dataset.rows is None else {"outputStatistics": facet}
