site_name: cryptoframe
strict: true
use_directory_urls: false  # so that the built pages can be opened as files
theme:
  name: readthedocs
  highlightjs: false  # it would be loaded from another site
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - Guide:
      - guide/basics.md
      - guide/configuration.md
      - guide/applications.md
      - guide/key-lifecycle.md
      - guide/intermediate-ca.md
      - guide/managing-keys.md
      - guide/backup.md
      - guide/disaster-drill.md
      - guide/key-rings.md
      - guide/key-files.md
      - guide/files.md
      - guide/tls.md
      - guide/post-quantum.md
      - guide/recipes.md
      - guide/reliability.md
      - guide/metaslot.md
      - guide/restrictions.md
      - guide/monitoring.md
  - Engines:
      - engines/software.md
      - engines/pkcs11.md
      - engines/tokens.md
      - engines/vault.md
      - engines/awskms.md
      - engines/multibuffer.md
      - engines/cuda.md
      - engines/mau.md
      - engines/mau-model.md
      - engines/mau-profiles.md
  - Tools:
      - tools/command.md
      - tools/audit.md
      - tools/serve.md
      - tools/nginx.md
      - tools/benchmark.md
      - tools/benchmark-capacity.md
      - tools/benchmark-report.md
      - tools/benchmark-files.md
  - Reference:
      - reference/api.md
      - reference/api-provider.md
      - reference/capabilities.md
      - reference/performance.md
      - reference/architecture.md
      - reference/writing-an-engine.md
      - reference/development.md
