"""The `orders` service."""

from containers.orders.container import OrdersContainer
from graphnest import UniversalGraphModule, module
from services.orders.refunds import Refunds
from services.orders.tools import OrderTools


@module(imports=[UniversalGraphModule.for_root(name="orders"), OrdersContainer], providers=[OrderTools, Refunds])
class OrdersModule: ...
