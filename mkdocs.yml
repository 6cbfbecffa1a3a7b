site_name: Towline
site_dir: build/manual
use_directory_urls: false  # so that it can be read without a server

theme:
  name: readthedocs
  highlightjs: false  # it would come from another host
  navigation_depth: 2
extra_css: [manual.css]

hooks: [tools/mkdocs_hooks.py]
markdown_extensions:
  - codehilite: {guess_lang: false, noclasses: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Overview: overview.md
  - Researcher:
      - quickstart.md
      - from-htcondor.md
      - from-slurm.md
      - gpu-cluster.md
      - Commands: commands.md
      - submit-files.md
      - Commands without a submit file: each.md
      - dashboard.md
      - laptops.md
      - limits.md
      - containers.md
      - data.md
      - checkpoints.md
      - mpi.md
  - Workflow author:
      - python.md
      - executor.md
      - dags.md
      - snakemake.md
      - classads.md
  - Site admin:
      - sites.md
      - batch-systems.md
      - firewalls.md
      - clouds.md
      - hosts.md
      - desktops.md
      - Trying policies: simulate.md
  - Operator:
      - brokers.md
      - users.md
      - scheduling.md
      - lifetimes.md
      - carbon.md
      - usage.md
      - energy.md
      - security.md
      - operations.md
      - monitoring.md
      - several-brokers.md
      - deployment.md
  - Contributor:
      - contributing.md
      - architecture.md
      - adapters.md
      - faults.md
      - fault-simulation.md
      - performance.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/submit-keys.md
      - reference/site-keys.md
      - reference/routes.md
