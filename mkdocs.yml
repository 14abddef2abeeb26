site_name: ordmark
theme: { name: readthedocs, highlightjs: false }
hooks: [docs/site.py]
exclude_docs: "*.py"
validation: { anchors: warn }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            inherited_members: true
            show_if_no_docstring: true
            members_order: source
            separate_signature: true
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            filters:
              - "!^_"
              - "!^(model_config|adapt_to_generated_rows|sd_parameter|specified_keys|formulas|max_dose)$"
              - "!^(format_tables|figure_captions|render_report|render_files|data_frames|frames|coverage_rows|digest|source_fit_digest)$"
nav:
  - index.md
  - families.md
  - model.md
  - data.md
  - files.md
  - episodes.md
  - usage.md
  - estimation.md
  - checks.md
  - simulation.md
  - trials.md
  - analyses.md
  - nonmem.md
  - validation.md
  - benchmarks.md
  - architecture.md
  - api.md
