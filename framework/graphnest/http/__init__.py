"""The protocols. Each is a module of controllers that translate, and hold no rule of their own."""
