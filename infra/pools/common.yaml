# Settings that every pool has. `bertsmith deploy` joins them with a pool's own file into its
# Prefect job template: `settings` become variables that `--var` and the UI set, and `per_job`
# variables are computed by the parent flow from those and the recipe.
settings:
  image:
    type: string
    description: The container image, which `deploy --build` makes. On NVIDIA pools, TensorFlow's.
  env:
    type: object
    additionalProperties: {type: string}
    default: {}
    description: Environment variables for each job, as plain text.
# Added for every pool that is sent jobs, which is all but the local one.
job_settings:
  api_url:
    type: string
    pattern: "^https?://"
    description: The Prefect server's API as jobs see it, such as https://prefect.example.com/api.
  loopback_ok:
    type: boolean
    default: false
    description: Jobs do reach the server on loopback, as on its own host or through a tunnel.
