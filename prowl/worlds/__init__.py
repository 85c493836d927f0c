"""References: building them, describing them, and all contact with them."""
