output "bucket" {
  description = "The bucket's name."
  value       = google_storage_bucket.store.name
}

output "image" {
  description = "For --var image."
  value       = "${google_artifact_registry_repository.images.registry_uri}/bertsmith"
}

output "service_account" {
  description = "For --var service_account."
  value       = google_service_account.job.email
}

output "api_secret" {
  description = "For --var api_secret."
  value       = "${google_secret_manager_secret.prefect.id}/versions/latest"
}
