"""Pure rules about runs. Nothing here does I/O."""
