"""The models feature as a module."""

from graphnest.di import Provider, module
from graphnest.models.catalog import FileCatalog, ModelCatalog
from graphnest.models.initializer import ModelInitializer
from graphnest.models.settings import ModelsSettings


@module(
    providers=[ModelsSettings, Provider(ModelCatalog, use_class=FileCatalog), ModelInitializer],
    exports=[ModelsSettings, ModelCatalog, ModelInitializer],
    is_global=True,
)
class ModelsModule:
    """It needs a global `ConfigDir` and `Environment`, and uses a global `AIConfig` if there is one."""
