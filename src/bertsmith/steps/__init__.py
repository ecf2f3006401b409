"""One module a task: plain functions of a store and a recipe, which return stored artifacts."""
