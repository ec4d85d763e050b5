"""Records the steps of an iterative method, and runs them fused."""
