"""The built-in methods. Each shipped recipe names its class, and so registers it."""

from czsl_bench.files import shipped_folder
from czsl_bench.hooks import MethodSpec, hookimpl
from czsl_bench.recipes import read_yaml


@hookimpl
def czsl_methods() -> list[MethodSpec]:
    recipes = {
        path: read_yaml(path) for path in shipped_folder("_recipes", "methods").glob("*.yaml")
    }
    return [
        MethodSpec(path.stem, recipe["class"], recipe["summary"], path)
        for path, recipe in recipes.items()
    ]
