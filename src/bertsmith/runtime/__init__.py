"""Child processes, threads, environment variables and the machine's hardware."""
