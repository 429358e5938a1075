site_name: ray-pregel
strict: true
theme:
  name: readthedocs
  highlightjs: false
plugins:
  - search
  - cyclopts
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }
            filters: ["!^_"]
            force_inspection: true # the public names are loaded lazily
            heading_level: 3
            show_root_toc_entry: false
            show_source: false
markdown_extensions: [tables, fenced_code]
validation:
  links:
    anchors: warn
    not_found: info # pages link to files of the repository; tests/test_docs.py checks those
