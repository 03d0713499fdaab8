"""Hidden Markov models and sampling from them."""
