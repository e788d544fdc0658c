"""A chat assistant for the customers of a shop, in two versions."""
