"""Work pools: what each can run, and the jobs that it is sent. Nothing here imports Prefect."""

# A job's environment variables. The first holds the job's id, under the name that images know.
JOB_ID_VARIABLE = "BERTSMITH_ORDER"
WORKERS_VARIABLE = "BERTSMITH_WORKERS"
SECRET_VARIABLE = "BERTSMITH_API_SECRET"
