# An Indexed Job with one pod for each machine, on NVIDIA or Gaudi nodes.
settings:
  torch_image:
    type: string
    description: The image for runs on PyTorch. Without it they use `image`.
  namespace:
    type: string
    default: bertsmith
    description: The namespace that the chart is installed in.
  service_account:
    type: string
    default: bertsmith-job
    description: The ServiceAccount that jobs run as.
  accelerator:
    type: string
    enum: [T4, V100, L4, A10, L40S, A100, A100-80GB, H100]
    description: The kind of GPU. It decides the default precision, and on GKE selects the nodes.
  gke:
    type: boolean
    description: The cluster is GKE. By default true for an image in one of Google's registries.
  devices:
    type: integer
    minimum: 0
    default: 1
    description: Accelerators for each pod.
  cpus:
    type: number
    exclusiveMinimum: 0
    default: 2
    description: The cores that each pod asks for.
  memory:
    type: string
    pattern: '^\d+(\.\d+)?[MGT]i?$'
    default: 12Gi
    description: Each pod's memory, such as 32Gi.
  disk:
    type: string
    pattern: '^\d+(\.\d+)?[MGT]i?$'
    description: Each pod's ephemeral storage. By default 20Gi, or 10Gi without an accelerator.
  shared_memory:
    type: string
    pattern: '^\d+(\.\d+)?[MGT]i?$'
    default: 2Gi
    description: The size of /dev/shm, through which a pod's GPUs talk.
  node_selector:
    type: object
    additionalProperties: {type: string}
    default: {}
    description: Labels that a node must have.
  tolerations:
    type: array
    items: {type: object}
    default: []
    description: Tolerations, besides the one for the accelerator's own taint.
  claim:
    type: string
    default: bertsmith-store
    description: The PersistentVolumeClaim that is mounted at shared_folder.
  shared_folder:
    type: string
    description: Where the claim is mounted, in jobs and in the parent. Leave it out for a bucket.
  secret:
    type: string
    default: bertsmith
    description: A Secret whose keys become environment variables, such as PREFECT_API_KEY.
  keep_seconds:
    type: integer
    minimum: 0
    default: 60
    description: How long a Job that has ended stays in the cluster.
per_job: [workers, resources, volumes, mounts, host_ipc, security, deadline_seconds]
job_configuration:
  namespace: "{{ namespace }}"
  command: bertsmith job
  env:
    # On SIGTERM, save a checkpoint and leave the restart to the parent, which counts them.
    PREFECT_FLOW_RUN_EXECUTE_SIGTERM_BEHAVIOR: relinquish
    # The worker would copy its own into the pod.
    PREFECT_HOME: null
    PREFECT_API_KEY: null
    PREFECT_API_AUTH_STRING: null
  job_manifest:
    apiVersion: batch/v1
    kind: Job
    metadata:
      generateName: bertsmith-
      namespace: "{{ namespace }}"
    spec:
      completionMode: Indexed
      completions: "{{ workers }}"
      parallelism: "{{ workers }}"
      backoffLimit: 0
      # A pod that is still saving its checkpoint has not failed yet.
      podReplacementPolicy: Failed
      # Pod 0 runs the flow. Once it has ended, no other should hold an accelerator.
      successPolicy:
        rules: [{succeededIndexes: "0"}]
      activeDeadlineSeconds: "{{ deadline_seconds }}"
      ttlSecondsAfterFinished: "{{ keep_seconds }}"
      template:
        metadata:
          labels: {bertsmith/job: "true"}
        spec:
          # Prefect's worker insists on these two here, where Kubernetes ignores them.
          parallelism: 1
          completions: 1
          restartPolicy: Never
          subdomain: bertsmith-peers
          serviceAccountName: "{{ service_account }}"
          automountServiceAccountToken: false
          enableServiceLinks: false
          terminationGracePeriodSeconds: 120
          hostIPC: "{{ host_ipc }}"
          nodeSelector: "{{ node_selector }}"
          tolerations: "{{ tolerations }}"
          volumes: "{{ volumes }}"
          securityContext: {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
          containers:
            - name: prefect-job
              image: "{{ image }}"
              args: [bertsmith, job]
              resources: "{{ resources }}"
              volumeMounts: "{{ mounts }}"
              securityContext: "{{ security }}"
              envFrom:
                # The password of the chart's own Prefect server.
                - secretRef: {name: bertsmith-login, optional: true}
                - secretRef: {name: "{{ secret }}", optional: true}
              env:
                - name: JOB_NAME
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
                - name: BERTSMITH_FIRST_WORKER
                  value: $(JOB_NAME)-0.bertsmith-peers
