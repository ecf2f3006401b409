# Parent flows, as processes beside their worker.
settings:
  working_dir:
    type: string
    description: Where a run's relative paths start.
  command:
    type: string
    description: Starts a run. Prefect's own also puts working_dir on Python's path.
  shared_folder:
    type: string
    description: The only folder that deployed recipes may use, when the worker is elsewhere.
  remote_worker:
    type: boolean
    description: The worker is elsewhere though the server is on loopback, as through a port-forward.
job_configuration:
  working_dir: "{{ working_dir }}"
  command: "{{ command }}"
  stream_output: true
  env:
    PYTHONSAFEPATH: "1" # a tokenize.py in the working folder would break imports
