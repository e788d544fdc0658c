"""The providers of buttons."""

from graphnest.callbacks.buttons import Buttons
from graphnest.callbacks.chores import Chores
from graphnest.callbacks.clicks import Clicks
from graphnest.callbacks.handlers import Handlers
from graphnest.callbacks.handling import Handling
from graphnest.callbacks.hook import ButtonHook
from graphnest.callbacks.listing import Listing
from graphnest.callbacks.settings import CallbackSettings
from graphnest.callbacks.store import Panels
from graphnest.di import module

_SHARED = [Buttons, Clicks, Listing, Panels]
_PRIVATE = [ButtonHook, CallbackSettings, Chores, Handlers, Handling]


@module(providers=[*_SHARED, *_PRIVATE], exports=_SHARED, is_global=True)
class CallbacksModule: ...
