"""One importer for each ONNX operator. Importing this package registers them."""

import importlib
import pkgutil

from intone.importers.onnx.operators.functions import import_namesakes

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
import_namesakes()
