"""What every operation builds on: values on a pattern, their types, and plans."""
