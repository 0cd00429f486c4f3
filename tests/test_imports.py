"""import-linter holds the layers. This holds the files inside each layer too."""

import graphlib

import grimp
import pytest

PACKAGES = "cryptoframe", "cryptoframe_cli", "cryptoframe_engines", "cryptoframe_pytest"


def test_there_is_no_import_cycle_even_of_types_or_inside_functions():
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "cryptoframe._core.keys" in imports["cryptoframe._core.engine"]
    # An engine returns keys, and the annotation of `Key.engine` names the engine's class.
    imports["cryptoframe._core.keys.base"].remove("cryptoframe._core.engine")
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" <- ".join(error.args[1]))
