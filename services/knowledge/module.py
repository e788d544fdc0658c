"""The `knowledge` service."""

from containers.knowledge.container import KnowledgeContainer
from graphnest import UniversalGraphModule, module
from services.knowledge.ingestion import Ingestion
from services.knowledge.search import Search
from services.knowledge.versions.v1_0_0 import KnowledgeV1


@module(
    imports=[UniversalGraphModule.for_root(name="knowledge", builders=[KnowledgeV1]), KnowledgeContainer],
    providers=[Ingestion, Search],
)
class KnowledgeModule: ...
