"""The HTTP server, and Triton's text model. Nothing here loads a training framework or Prefect."""
