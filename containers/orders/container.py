"""What `orders` needs from the outside world."""

from dependency_injector import containers, providers

from graphnest.config import ConfigDir
from graphnest.storage import Storage
from services.orders.book import OrderBook
from services.orders.shop import Shop


def load_shop(config: ConfigDir) -> Shop:
    return config.load("shop", Shop)


class OrdersContainer(containers.DeclarativeContainer):
    """The framework supplies each `Dependency`."""

    storage = providers.Dependency(instance_of=Storage)
    config_dir = providers.Dependency(instance_of=ConfigDir)

    shop = providers.Singleton(load_shop, config_dir)
    book = providers.Singleton(OrderBook, storage)
