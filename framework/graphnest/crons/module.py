from graphnest.crons.crons import Crons
from graphnest.crons.ticker import Ticker
from graphnest.di import module


@module(providers=[Crons, Ticker], exports=[Crons], is_global=True)
class CronsModule:
    """Runs on a schedule."""
