"""What a model is used for: a module for each task, which ends in its `Task` record."""
