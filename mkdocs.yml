site_name: ppl_mixtures
nav:
  - index.md
  - Mixtures: [families.md, input.md, zeros.md, trees.md, fitting.md, search.md, clusters.md, pooling.md, uncertainty.md, scale.md]
  - regression.md
  - Using a fit: [checking.md, hierarchies.md, classification.md, plots.md]
  - Building blocks: [distributions.md, models.md]
  - Background: [mathematics.md, benchmarks.md, evaluation.md, architecture.md, adding-a-family.md]
  - api.md
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            filters: ["!^_"]
