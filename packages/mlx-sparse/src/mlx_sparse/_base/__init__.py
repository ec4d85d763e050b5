"""The base class of sparse arrays, their value types, and index plans."""
