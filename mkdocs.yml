site_name: tensorcore
site_description: Every number format at hardware speed, with precision set by scope
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  anchors: warn
  # A page may link to a file outside docs/. tests/test_docs.py checks every link.
  links:
    not_found: info
exclude_docs: "*.py*"

theme:
  name: readthedocs

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # Signatures come from the stubs, and compiled docstrings from the built package.
            allow_inspection: false
            extensions: [docs/reference/compiled_docstrings.py]
            docstring_style: null
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - Manual:
      - formats.md
      - tensors.md
      - casts.md
      - policy.md
      - creation.md
      - arithmetic.md
      - reductions.md
      - fuse.md
      - array-api.md
      - quantizing.md
      - matmul.md
      - models.md
      - search.md
      - flat-index.md
      - cuda.md
      - distributed.md
      - exchange.md
      - torch.md
      - files.md
      - gguf.md
      - checkpoints.md
      - choosing-formats.md
      - command-line.md
      - calibration.md
      - environment.md
      - instruction-sets.md
      - performance.md
      - reliability.md
      - architecture.md
  - Reference:
      - reference/tensorcore.md
      - reference/fft.md
      - reference/linalg.md
      - reference/random.md
      - reference/distributed.md
      - reference/torch.md
