"""Building arrays from buffers, diagonals, blocks and random numbers."""
