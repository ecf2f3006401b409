"""Start a job's workers, on this machine or several, and watch them until they end."""
