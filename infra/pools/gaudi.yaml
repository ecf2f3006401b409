# Bare Gaudi hosts. Each runs a worker inside the Gaudi image, and takes one job at a time.
settings:
  devices:
    type: integer
    minimum: 0
    description: Cards for each job. By default all of the host's.
  shared_folder:
    type: string
    description: A folder that every host and the parent mount at this same path.
  api_url:
    type: string
    pattern: "^https?://"
    description: The Prefect server's API as jobs see it, such as https://prefect.example.com/api.
  loopback_ok:
    type: boolean
    default: false
    description: Jobs do reach the server on loopback, as when it runs on the same host.
job_configuration:
  stream_output: true
  env:
    PYTHONSAFEPATH: "1"
