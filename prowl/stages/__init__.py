"""These stages are Prowl's method. Start with `order`, which lists them."""
