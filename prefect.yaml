# `prefect deploy --all` and `bertsmith deploy` both read this file.
name: bertsmith
# The code is installed in every image, so nothing is fetched when a run starts.
pull: []

definitions:
  parent: &parent
    entrypoint: bertsmith.flows.train
    work_pool: {name: bertsmith-cpu}
  ready: &ready
    <<: *parent
    # A run waits for the one before it.
    concurrency_limit: 1
    tags: [ready-recipe]
    build:
      - bertsmith.pools.ready.recipes: {id: ready}
  job: &job
    entrypoint: bertsmith.flows.jobs.job

deployments:
  # First, because loading this entrypoint creates the work pools.
  - name: default
    <<: *parent
    entrypoint: bertsmith.flows.bootstrap.train
  - name: default
    <<: *parent
    entrypoint: bertsmith.flows.retrain
  - name: default
    <<: *parent
    entrypoint: bertsmith.flows.sweep
  - name: default
    <<: *parent
    entrypoint: bertsmith.flows.evaluate
  - name: default
    <<: *parent
    entrypoint: bertsmith.flows.export
  - name: default
    <<: *parent
    entrypoint: bertsmith.flows.predict

  # For `prefect deploy` alone. `bertsmith deploy` makes one for every registered pool.
  - name: vertex
    <<: *job
    work_pool: {name: bertsmith-vertex}
  - name: kubernetes
    <<: *job
    work_pool: {name: bertsmith-kubernetes}
  - name: gaudi
    <<: *job
    work_pool: {name: bertsmith-gaudi}
  - name: gaudi-kubernetes
    <<: *job
    work_pool: {name: bertsmith-gaudi-kubernetes}

  - name: imdb-vertex
    <<: *ready
    parameters: {recipe: "{{ ready.imdb-vertex }}"}
  - name: squad-kubernetes
    <<: *ready
    parameters: {recipe: "{{ ready.squad-kubernetes }}"}
    schedules:
      # Paused, because it costs money.
      - {cron: "0 3 * * 0", timezone: UTC, active: false}
  - name: sst2-three-workers
    <<: *ready
    parameters: {recipe: "{{ ready.sst2-three-workers }}"}
  - name: squad-large-gaudi
    <<: *ready
    parameters: {recipe: "{{ ready.squad-large-gaudi }}"}
  - name: squad2-large-tensorrt
    <<: *ready
    parameters: {recipe: "{{ ready.squad2-large-tensorrt }}"}
