"""The experiments of the causal fair metric paper. An audit never imports them."""
