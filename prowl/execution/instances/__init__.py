"""Several instances of the reference can be stepped at once."""
