project:
  type: website
  output-dir: _docs

website:
  title: star_reid
  search: true
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - index.ipynb
      - section: Guide
        contents:
          - docs/index.md
          - docs/start.md
          - docs/files.md
          - docs/video.md
          - docs/search.md
          - docs/keeping.md
          - docs/search-lab.md
          - docs/training.md
          - docs/tuning.md
          - docs/steps.md
          - docs/deep.md
          - docs/large-jobs.md
          - docs/responsible-use.md
      - {section: Course, contents: course/*}
      - {section: Lessons, contents: lessons/*}
      - docs/teaching.md
      - docs/glossary.md
      - section: Reference
        contents:
          - docs/reference/python.md
          - docs/reference/commands.md
          - docs/reference/formats.md
          - docs/reference/boxes.md
          - docs/reference/datasets.md
      - section: Evidence
        contents:
          - docs/evidence/index.md
          - docs/evidence/results.md
          - docs/evidence/defaults.md
          - docs/evidence/ready.md
          - docs/evidence/deep.md
          - docs/evidence/likely.md
          - docs/evidence/video.md
          - docs/evidence/performance.md
      - section: Source
        contents:
          - {section: Utilities, contents: util/*}
          - {section: Data, contents: data/*}
          - {section: Kernels, contents: kernels/*}
          - {section: Vision, contents: vision/*}
          - {section: Matching, contents: matching/*}
          - {section: Steps, contents: steps/*}
          - {section: Pipeline, contents: pipeline/*}
          - {section: Methods, contents: methods/*}
          - {section: Evaluation, contents: evaluation/*}
          - {section: Search, contents: search/*}
          - {section: Widgets and pages, contents: explore/**}
          - {section: Experiments, contents: evidence/*}
          - {section: Commands, contents: commands/*}
          - cli.ipynb
          - init.ipynb

format:
  html:
    toc: true
    tbl-colwidths: false  # so that a column is as wide as its text needs
    code-overflow: wrap
    grid: {body-width: 1080px}
    html-math-method: mathml  # so that the site loads nothing from the network
