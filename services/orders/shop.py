"""`config/shop.yaml`."""

from pydantic import BaseModel, NonNegativeInt, PositiveInt

from graphnest import NotFound


class Product(BaseModel):
    name: str
    price_cents: PositiveInt


class Shop(BaseModel):
    products: dict[str, Product] = {}
    refund_limit_cents: NonNegativeInt = 0

    def product(self, sku: str) -> Product:
        if sku not in self.products:
            raise NotFound(f"There is no product `{sku}`. List the products to see their codes.")
        return self.products[sku]
