"""Approximate inverses. `linalg.preconditioners` lists the public names."""
