"""From a request to a run folder: recipes, workers, checkpoints and evaluation."""
