"""What `knowledge` needs from the outside world."""

from dependency_injector import containers, providers

from graphnest import Memory, ModelInitializer
from services.knowledge.documents import DocumentFolder
from services.knowledge.index import PassageIndex
from services.knowledge.settings import KnowledgeSettings


class KnowledgeContainer(containers.DeclarativeContainer):
    """The framework supplies each `Dependency`."""

    memory = providers.Dependency(instance_of=Memory)
    models = providers.Dependency(instance_of=ModelInitializer)

    settings = providers.Singleton(KnowledgeSettings)
    folder = providers.Singleton(DocumentFolder, settings.provided.dir)
    index = providers.Singleton(PassageIndex, memory, models)
