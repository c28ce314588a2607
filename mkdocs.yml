site_name: fedsharc
site_dir: build/manual
strict: true
exclude_docs: |
  generate.py
  __pycache__/
theme:
  name: readthedocs
  highlightjs: false  # it would load a script from elsewhere
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Tutorials:
      - tutorials/first-simulation.md
      - tutorials/own-method.md
      - tutorials/three-sites.md
  - How to:
      - how-to/use-your-table.md
      - how-to/train-on-captures.md
      - how-to/resume.md
      - how-to/run-a-study.md
      - how-to/choose-a-model.md
      - how-to/bring-your-own-model.md
      - how-to/write-a-strategy.md
      - how-to/personalise.md
      - how-to/use-a-notebook.md
      - how-to/use-ray.md
      - how-to/detect.md
      - how-to/explain.md
      - how-to/use-onnx.md
      - how-to/deploy.md
      - how-to/add-a-site.md
      - how-to/update-a-model.md
      - how-to/manage-models.md
      - how-to/monitor.md
      - how-to/recover.md
      - how-to/run-as-services.md
      - how-to/run-a-sensor.md
      - how-to/renew-keys.md
      - how-to/extend.md
      - how-to/develop.md
  - Explanation:
      - explanation/method.md
      - explanation/sensor.md
      - explanation/non-iid.md
      - explanation/privacy.md
      - explanation/threat-model.md
      - explanation/architecture.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/python.md
      - reference/policy.md
      - reference/data.md
      - reference/layouts.md
      - reference/captures.md
      - reference/files.md
      - reference/alerts.md
      - reference/selectors.md
      - reference/models.md
      - reference/strategies.md
      - reference/engines.md
      - reference/results.md
      - reference/papers.md
      - reference/glossary.md
