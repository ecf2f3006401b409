# Vertex AI custom jobs. The worker signs in with Google's application default credentials.
settings:
  torch_image:
    type: string
    description: The image for runs on PyTorch. Without it they use `image`.
  project:
    type: string
    description: The Google Cloud project. By default the worker's.
  region:
    type: string
    description: The region, such as us-central1.
  service_account:
    type: string
    pattern: "@"
    description: The address of the service account that jobs run as.
  accelerator:
    type: string
    enum: [T4, V100, L4, A100, A100-80GB, H100]
    default: T4
    description: The kind of GPU.
  devices:
    type: integer
    minimum: 0
    default: 1
    description: GPUs on each machine.
  disk_gb:
    type: integer
    minimum: 100
    default: 100
    description: The size of each machine's disk.
  network:
    type: string
    description: A peered network, as projects/NUMBER/global/networks/NAME.
  tensorboard:
    type: string
    description: A managed TensorBoard's full resource name.
  api_secret:
    type: string
    pattern: "^projects/[^/]+/secrets/[^/]+/versions/[^/]+$"
    description: The Secret Manager version that holds the Prefect server's key or password.
per_job: [worker_pool_specs, max_hours, scheduling, base_output_directory]
job_configuration:
  region: "{{ region }}"
  credentials:
    project: "{{ project }}"
  env:
    # On SIGTERM, save a checkpoint and leave the restart to Vertex AI or the parent.
    PREFECT_FLOW_RUN_EXECUTE_SIGTERM_BEHAVIOR: relinquish
    # The worker would copy its own into the job.
    PREFECT_HOME: null
    PREFECT_API_KEY: null
    PREFECT_API_AUTH_STRING: null
  job_spec:
    service_account_name: "{{ service_account }}"
    network: "{{ network }}"
    tensorboard: "{{ tensorboard }}"
    base_output_directory: "{{ base_output_directory }}"
    maximum_run_time_hours: "{{ max_hours }}"
    scheduling: "{{ scheduling }}"
    worker_pool_specs: "{{ worker_pool_specs }}"
