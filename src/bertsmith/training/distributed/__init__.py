"""Start a job's workers, on this machine or several, and monitor them until they end."""
