site_name: jctr
site_description: Click-through-rate models in JAX
use_directory_urls: false  # so that the built site also opens from disk

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Start: index.md
  - Guides:
      - data.md
      - Features: features.md
      - models.md
      - training.md
      - tuning.md
      - notebook.md
      - serving.md
      - onnx.md
      - server.md
      - daily.md
      - dynamic.md
      - labels.md
      - sequences.md
      - precision.md
      - distributed.md
      - large_tables.md
      - routing.md
      - kv.md
      - hugectr.md
      - accuracy.md
      - performance.md
  - Reference:
      - config.md
      - keys.md
      - api.md
      - Changelog: CHANGELOG.md
      - architecture.md

exclude_docs: |
  *.py
  __pycache__/
  requirements.txt

hooks: [docs/hooks.py]

validation:
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            inherited_members: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
