"""The loops that act, and the operations that callers ask for."""
