# A GitHub Actions workflow. Copy it to .github/workflows/, and set the variables and the secret
# that it names. It signs in to Google Cloud through workload identity federation.
name: Test, build and deploy
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      # The tests that read public data sets skip here.
      - run: CI=false .ci/run

  deploy:
    if: github.event_name == 'push'
    needs: test
    runs-on: ubuntu-24.04
    concurrency: deploy
    permissions:
      contents: read
      id-token: write
    env:
      PREFECT_API_URL: ${{ vars.PREFECT_API_URL }}
      PREFECT_API_KEY: ${{ secrets.PREFECT_API_KEY }}
      IMAGE: ${{ vars.IMAGE }}
      POOLS: ${{ vars.POOLS || 'kubernetes' }}
    steps:
      - uses: actions/checkout@v5
      - uses: google-github-actions/auth@v3
        with:
          workload_identity_provider: ${{ vars.WORKLOAD_IDENTITY_PROVIDER }}
          service_account: ${{ vars.DEPLOYER_ACCOUNT }}
      - uses: google-github-actions/get-gke-credentials@v3
        with:
          cluster_name: ${{ vars.CLUSTER }}
          location: ${{ vars.CLUSTER_LOCATION }}
      - run: make install
      - name: Build the images and deploy
        run: |
          gcloud auth configure-docker --quiet "${IMAGE%%/*}"
          for pool in $POOLS; do
            .venv/bin/bertsmith deploy --pool "$pool" --var "image=$IMAGE" --build
            docker system prune --all --force
          done
          .venv/bin/bertsmith deploy --pool local --var "image=$IMAGE" --build --json > parent.json
          helm upgrade bertsmith infra/chart --namespace bertsmith --reuse-values --wait \
            --set "image=$(jq --raw-output .build.image parent.json)"
