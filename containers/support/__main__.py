"""`python -m containers.support`, as compose starts it."""

from graphnest import bootstrap
from services.support.module import SupportModule

if __name__ == "__main__":
    bootstrap(SupportModule)
