"""Pure rules that explain a run and watch its metrics."""
