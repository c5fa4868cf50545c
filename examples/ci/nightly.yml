# For .github/workflows of a repository that holds a job, eval.yaml, and the output_dir of a run that it trusts, baseline/.
# To accept a change, commit the night's metrics.json, report.json and predictions.jsonl to baseline/.
name: Nightly evaluation

on:
  schedule:
    - cron: "0 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  evaluate:
    # Speed compares only on the baseline's kind of machine. This one has partita on its PATH.
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - name: Evaluate
        run: partita evaluate eval.yaml --output_dir tonight
      - name: Compare with the baseline
        run: partita compare baseline tonight --output_dir tonight
      - name: Show the comparison
        if: always() && hashFiles('tonight/compare.md') != ''
        run: cat tonight/compare.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: evaluation
          path: tonight
