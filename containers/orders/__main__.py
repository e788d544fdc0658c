"""`python -m containers.orders`, as compose starts it."""

from graphnest import bootstrap
from services.orders.module import OrdersModule

if __name__ == "__main__":
    bootstrap(OrdersModule)
