"""These are the operations that a person asks for. The CLI, the console and Dagster all call them."""
