apiVersion: v2
name: bertsmith
description: Prefect workers for bertsmith, and a server if wanted. Install one release a namespace.
version: 0.1.0
# For a Job's success policy.
kubeVersion: ">=1.31.0-0"
