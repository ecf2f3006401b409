# Settings that every pool has. `bertsmith deploy` joins them with a pool's own file into its
# Prefect job template: `settings` become variables that `--var` and the UI set, and `per_job`
# variables are worked out by the parent flow from those and the recipe.
settings:
  image:
    type: string
    description: The container image, which `deploy --build` makes. On NVIDIA pools, TensorFlow's.
  env:
    type: object
    additionalProperties: {type: string}
    default: {}
    description: Environment variables for each job, as plain text.
