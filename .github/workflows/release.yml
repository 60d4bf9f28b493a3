name: Release

on:
  push:
    branches: [main]
    paths: ["releases/index.json"]
  workflow_dispatch:
    inputs:
      allow-removals:
        description: Publish although entries of the previous release are gone
        type: boolean
        default: false

permissions: {}

concurrency: release

jobs:
  publish:
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install .
      - run: ciq-catalog verify releases
      - run: ciq-catalog publish releases --repo "$GITHUB_REPOSITORY" --target "$GITHUB_SHA" ${REMOVALS:+--allow-removals}
        env:
          GH_TOKEN: ${{ github.token }}
          REMOVALS: ${{ inputs.allow-removals && 'yes' || '' }}
