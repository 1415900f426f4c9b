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
      - {section: Course, contents: course/*}
      - {section: Lessons, contents: lessons/*}
      - {section: Manual, contents: docs/*.md}
      - section: Reference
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
          - {section: Evidence, contents: evidence/*}
          - {section: Commands, contents: commands/*}
          - cli.ipynb
          - init.ipynb

format:
  html:
    toc: true
    code-overflow: wrap
    grid: {body-width: 1080px}
    html-math-method: mathml  # so that the site loads nothing from the network
