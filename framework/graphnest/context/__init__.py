"""The current run's facts and its event channel."""

from graphnest.context.caller import OPERATOR, Caller, Owner

__all__ = ["OPERATOR", "Caller", "Owner"]
