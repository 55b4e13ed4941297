site_name: lesionwise
strict: true
use_directory_urls: false  # so that the site opens from a disk too
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options: {docstring_style: numpy, docstring_section_style: list, show_source: false, show_root_toc_entry: false, show_docstring_modules: false}
nav:
  - index.md
  - Start: [first-study.md, worked-example.md]
  - Tasks: [hospitals.md, follow-up.md, pet-and-mr.md, review.md, python-api.md, sharing.md, cluster.md, deployment.md]
  - Your data: [inputs.md, samplesheets.md, tables.md, tcia.md]
  - Reference:
      [study-file.md, outputs.md, extraction.md, methods.md, api-reference.md, performance.md, glossary.md, troubleshooting.md, code-layout.md]
