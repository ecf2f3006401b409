# The CPU image, as `bertsmith deploy --pool local --build` printed it. Required.
image: ""
imagePullSecrets: []

# Set one of the two: your Prefect server's API, as pods reach it, or a server from this chart.
apiUrl: ""
server:
  enabled: false
  # For the UI and the API, as the user `admin`. By default a random one, which upgrades keep.
  password: ""
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 2Gi}
  postgres:
    image: docker.io/library/postgres:17
    size: 20Gi
    storageClass: ""
  # Settings that the chart gives each pool, as `bertsmith deploy --var` would. For example,
  # kubernetes: {image: TENSORFLOW_IMAGE, torch_image: TORCH_IMAGE, accelerator: L4}
  pools: {}

# A Secret of yours whose keys become environment variables, such as PREFECT_API_KEY and HF_TOKEN.
# It need not exist. Jobs read the one that their pool's `secret` names.
secret: bertsmith

# Set one of the two.
store:
  # A Cloud Storage bucket's name, or s3://BUCKET. The store is its folder `store`.
  bucket: ""
  # A volume that is mounted at /shared. The store is /shared/store.
  volume:
    enabled: false
    size: 200Gi
    # It must offer ReadWriteMany.
    storageClass: ""

# Annotations of the ServiceAccounts, such as iam.gke.io/gcp-service-account.
annotations:
  parent: {}
  job: {}
  # It only reads the store.
  serving: {}

# The worker that runs parent flows. They download, tokenize and export to ONNX.
parent:
  runsAtOnce: 4
  resources:
    requests: {cpu: "1", memory: 4Gi, ephemeral-storage: 10Gi}
    limits: {memory: 12Gi}

# A worker for each pool that is true.
pools:
  kubernetes: true
  gaudi-kubernetes: false
  vertex: false

# Serves the reports, model pages and TensorBoard that a run's summary links to.
pages:
  enabled: true
  # As a browser reaches it: this through a port-forward, or your Ingress's address.
  url: http://127.0.0.1:4201
  # With a server of your own, let other pods, such as an Ingress, reach it. Its login is
  # PREFECT_API_AUTH_STRING in `secret`, if that is set.
  expose: false

# A Deployment, a Service and an autoscaler for each model, named bertsmith-serve-KEY.
serving:
  # As `bertsmith serving-image` printed it. By default the CPU image, which is far larger.
  image: ""
  # Each may also have its own `image`, `resources` and `replicas`. For example,
  # tickets: {model: "models:/tickets", args: [--target-accuracy=0.98]}
  models: {}
  resources:
    requests: {cpu: "2", memory: 2Gi}
    limits: {cpu: "2", memory: 4Gi}
  replicas: {min: 1, max: 4, cpuPercent: 70}

# TensorBoard by itself, with all of its plugins.
tensorboard:
  enabled: false

mlflow:
  enabled: false
  image: ghcr.io/mlflow/mlflow:v3.5.0
  size: 20Gi
