"""The export formats: how each is built, loaded and run."""
