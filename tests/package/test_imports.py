from graphlib import TopologicalSorter

import pytest


@pytest.mark.pinned
def test_no_modules_import_each_other():
    """Imports inside functions, and those for typing, count too."""
    graph = pytest.importorskip("grimp").build_graph("airflow_ferry", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 300
