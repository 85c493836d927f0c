"""What stands in for the reference when there are only recordings: world.name=captures."""
