# Bare hosts, such as Gaudi's. Each runs a worker inside the pool's image, and one job at a time.
settings:
  devices:
    type: integer
    minimum: 0
    description: Accelerators for each job. By default all of the host's.
  shared_folder:
    type: string
    description: A folder that every host and the parent mount at this same path.
job_configuration:
  stream_output: true
  env:
    PYTHONSAFEPATH: "1"
