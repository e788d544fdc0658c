from graphnest.di import module
from graphnest.http.operations.health import HealthController
from graphnest.http.operations.pages import PagesController
from graphnest.http.operations.users import UsersController
from graphnest.http.operations.versions import VersionsController


@module(controllers=[HealthController, VersionsController, UsersController, PagesController])
class OperationsModule:
    """Health, versions and erasure."""
