"""Work pools: what each can run, and the job that it is sent. Nothing here talks to Prefect."""

# What a job's environment tells it.
ORDER_VARIABLE = "BERTSMITH_ORDER"
WORKERS_VARIABLE = "BERTSMITH_WORKERS"
SECRET_VARIABLE = "BERTSMITH_API_SECRET"
