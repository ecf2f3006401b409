"""The pipeline's steps as plain functions of a store and a recipe. They pass references."""
