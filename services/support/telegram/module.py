"""The Telegram channel. `SupportContainer` binds its `Bot`."""

from graphnest import module
from services.support.telegram.controller import TelegramController
from services.support.telegram.courier import Courier


@module(providers=[Courier], controllers=[TelegramController])
class TelegramModule: ...
