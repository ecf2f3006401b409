# The CPU image, as `bertsmith deploy --pool local --build` printed it. Required.
image: ""
imagePullSecrets: []

# The Prefect server's API, as pods reach it. Required.
apiUrl: ""

# A Secret of yours whose keys become environment variables, such as PREFECT_API_KEY and HF_TOKEN.
# It need not exist. Jobs read the one that their pool's `secret` names.
secret: bertsmith

# Set one of the two.
store:
  # A bucket's name. The store is gs://BUCKET/store.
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

# The worker that runs parent flows. They download, tokenize and export to ONNX.
parent:
  runsAtOnce: 4
  resources:
    requests: {cpu: "1", memory: 4Gi}
    limits: {memory: 12Gi}

# A worker for each pool that is true.
pools:
  kubernetes: true
  gaudi-kubernetes: false
  vertex: false

tensorboard:
  enabled: false

mlflow:
  enabled: false
  image: ghcr.io/mlflow/mlflow:v3.5.0
  size: 20Gi
