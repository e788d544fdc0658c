from graphnest.di import module
from graphnest.http.people.approvals import ApprovalsController
from graphnest.http.people.buttons import ButtonsController


@module(controllers=[ApprovalsController, ButtonsController])
class PeopleApiModule:
    """`/approvals`, `/callback` and a thread's buttons."""
