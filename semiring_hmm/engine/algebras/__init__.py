"""Makes a semiring ready to run: what its functions depend on, and how its values stay in range."""
