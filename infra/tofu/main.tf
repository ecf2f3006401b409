terraform {
  required_version = ">= 1.6"
  required_providers {
    google = {
      source  = "registry.terraform.io/hashicorp/google"
      version = "~> 7.0"
    }
  }
}

provider "google" {
  project = var.project
  region  = var.region
}

locals {
  # A project has this pool only once it has a cluster. Reading it from ours makes the bindings wait.
  workload_pool = coalesce(
    one(google_container_cluster.autopilot[*].workload_identity_config[0].workload_pool),
    "${var.project}.svc.id.goog",
  )
  on_gke = var.gke_namespace == null ? {} : {
    for account in ["parent", "job"] :
    account => "serviceAccount:${local.workload_pool}[${var.gke_namespace}/bertsmith-${account}]"
  }
  submitters = merge(
    { for member in var.submitters : member => member },
    { for account, member in local.on_gke : account => member if account == "parent" },
  )
}

resource "google_project_service" "needed" {
  for_each           = toset(concat(["aiplatform", "artifactregistry", "iam", "secretmanager", "storage"], var.gke_cluster == null ? [] : ["container"]))
  service            = "${each.key}.googleapis.com"
  disable_on_destroy = false
}

resource "google_container_cluster" "autopilot" {
  count            = var.gke_cluster == null ? 0 : 1
  name             = var.gke_cluster
  location         = var.region
  enable_autopilot = true
  depends_on       = [google_project_service.needed]
}

resource "google_storage_bucket" "store" {
  name                        = "${var.project}-bertsmith"
  location                    = var.region
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  depends_on                  = [google_project_service.needed]
}

resource "google_artifact_registry_repository" "images" {
  repository_id = "bertsmith"
  location      = var.region
  format        = "DOCKER"
  depends_on    = [google_project_service.needed]
}

resource "google_service_account" "job" {
  account_id   = "bertsmith-job"
  display_name = "bertsmith's training jobs"
  depends_on   = [google_project_service.needed]
}

# Its value is added by hand, so that it stays out of the state file.
resource "google_secret_manager_secret" "prefect" {
  secret_id = "bertsmith-prefect-key"
  replication {
    auto {}
  }
  depends_on = [google_project_service.needed]
}

resource "google_secret_manager_secret_iam_member" "job" {
  secret_id = google_secret_manager_secret.prefect.id
  role      = "roles/secretmanager.secretAccessor"
  member    = google_service_account.job.member
}

resource "google_storage_bucket_iam_member" "users" {
  for_each = merge(local.submitters, local.on_gke, { vertex = google_service_account.job.member })
  bucket   = google_storage_bucket.store.name
  role     = "roles/storage.objectUser"
  member   = each.value
}

resource "google_storage_bucket_iam_member" "serving" {
  count  = var.gke_namespace == null ? 0 : 1
  bucket = google_storage_bucket.store.name
  role   = "roles/storage.objectViewer"
  member = "serviceAccount:${local.workload_pool}[${var.gke_namespace}/bertsmith-serving]"
}

resource "google_project_iam_member" "submit_jobs" {
  for_each = local.submitters
  project  = var.project
  role     = "roles/aiplatform.user"
  member   = each.value
}

resource "google_service_account_iam_member" "run_as_job" {
  for_each           = local.submitters
  service_account_id = google_service_account.job.name
  role               = "roles/iam.serviceAccountUser"
  member             = each.value
}

resource "google_project_iam_member" "tensorboard" {
  count   = var.tensorboard ? 1 : 0
  project = var.project
  role    = "roles/aiplatform.user"
  member  = google_service_account.job.member
}

resource "google_storage_bucket_iam_member" "tensorboard" {
  count  = var.tensorboard ? 1 : 0
  bucket = google_storage_bucket.store.name
  role   = "roles/storage.admin"
  member = google_service_account.job.member
}
