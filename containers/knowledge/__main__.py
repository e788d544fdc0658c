"""`python -m containers.knowledge`, as compose starts it."""

from graphnest import bootstrap
from services.knowledge.module import KnowledgeModule

if __name__ == "__main__":
    bootstrap(KnowledgeModule)
