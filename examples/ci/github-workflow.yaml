# Copy this to .github/workflows/. It expects karmadad's source at the root of the repository.
name: multi-cluster test

on:
  pull_request:

permissions:
  contents: read

jobs:
  deploy:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install .
      - name: Create two clusters
        run: |
          kind create cluster --name member1 --wait 2m
          kind create cluster --name member2 --wait 2m
      - name: Deploy, test and clean up
        run: examples/ci/deploy.sh examples/ci/karmadad.yaml "run-$GITHUB_RUN_ID"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: junit
          path: karmadad-junit.xml
