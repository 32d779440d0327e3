site_name: bkm
site_description: Nonparametric Bayesian kernel models on PyMC and ArviZ
strict: true

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Home: index.md
  - Use:
      - Data: data.md
      - The model: model.md
      - Priors: priors.md
      - Sampling: sampling.md
      - Tables and plots: summaries.md
      - The report: report.md
      - Study designs: study-designs.md
      - Kernel terms: terms.md
      - Extending bkm: extending.md
      - Coming from bkmr: from-bkmr.md
      - Troubleshooting: troubleshooting.md
  - Look up:
      - API reference: reference.md
      - Performance: performance.md
      - Validation: validation.md
      - Architecture: architecture.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            members: false
            separate_signature: true
            show_bases: false
            merge_init_into_class: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
