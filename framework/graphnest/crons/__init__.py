"""Runs on a schedule."""

from graphnest.crons.cron import Cron, Schedule
from graphnest.crons.crons import CronFilter, Crons

__all__ = ["Cron", "CronFilter", "Crons", "Schedule"]
