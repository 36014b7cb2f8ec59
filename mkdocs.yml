# `make docs` builds the manual into site/. The site loads nothing from other hosts, so it has no
# web fonts and no `repo_url`, for which the theme would query GitHub.
site_name: rl_repr
site_description: Reinforcement learning from pixels with self-supervised representations

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # Anchors are spelt as on GitHub, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Home: index.md
  - Tutorial:
      - tutorial/getting-started.md
  - How-to guides:
      - how-to/install.md
      - how-to/train.md
      - how-to/gymnasium.md
      - how-to/schedules.md
      - how-to/resume.md
      - how-to/start-from-a-run.md
      - how-to/callbacks.md
      - how-to/evaluate.md
      - how-to/compare.md
      - how-to/use-a-policy.md
      - how-to/sweep.md
      - how-to/cluster.md
      - how-to/several-gpus.md
      - how-to/schedulers.md
      - how-to/object-storage.md
      - how-to/monitor.md
      - how-to/container.md
      - how-to/reproduce.md
      - how-to/add-an-objective.md
      - how-to/probe-an-encoder.md
      - how-to/add-an-encoder.md
      - how-to/add-an-environment.md
      - how-to/add-an-agent.md
      - how-to/rllib.md
  - Reference:
      - reference/command-line.md
      - reference/settings.md
      - reference/python-api.md
      - reference/recipes.md
      - reference/environments.md
      - reference/spaces.md
      - reference/datasets.md
      - reference/run-directory.md
      - reference/metrics.md
      - reference/checkpoints.md
      - reference/faults.md
      - reference/reports.md
      - reference/limits.md
  - Explanation:
      - explanation/architecture.md
      - explanation/reproducibility.md
      - explanation/psrl.md
      - explanation/tempal.md
      - explanation/agents.md
      - explanation/bbf.md
      - explanation/sac.md
      - explanation/drqv2.md
      - explanation/world-models.md
      - explanation/simple.md
      - explanation/stable-baselines3.md
      - explanation/objectives.md
      - explanation/rewards.md
      - explanation/results.md
      - explanation/performance.md
      - explanation/glossary.md
