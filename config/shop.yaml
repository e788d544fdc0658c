# What `orders` sells, and its refund rule. Amounts are in cents.

products:
  teapot: {name: Green teapot, price_cents: 2400}
  cups: {name: Set of four cups, price_cents: 1800}
  kettle: {name: Electric kettle, price_cents: 6500}
  samovar: {name: Brass samovar, price_cents: 32000}

# A refund that takes an order's refunds above this waits for someone with the role `manager`.
refund_limit_cents: 10000
