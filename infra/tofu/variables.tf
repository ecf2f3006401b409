variable "project" {
  description = "The Google Cloud project."
  type        = string
}

variable "region" {
  description = "Where the bucket, the images and the jobs are."
  type        = string
  default     = "us-central1"
}

variable "submitters" {
  description = "Who runs parent flows and the Vertex AI worker, such as user:ADDRESS."
  type        = set(string)
  default     = []
}

variable "gke_namespace" {
  description = "The chart's namespace on GKE. Its parent and job accounts then get access. The project must have a cluster with Workload Identity already, or get one from gke_cluster."
  type        = string
  default     = null
}

variable "gke_cluster" {
  description = "The name of an Autopilot cluster to create, before anything is bound to its identities."
  type        = string
  default     = null
}

variable "tensorboard" {
  description = "Give jobs the wider rights that Vertex AI's managed TensorBoard asks for."
  type        = bool
  default     = false
}
