project:
  output-dir: _docs

website:
  title: "star_reid"
  site-url: "/"
  description: "Learn, tune and use person re-identification without a GPU"
  repo-branch: main
  repo-url: ""

format-links:
  - html
  - format: commonmark
    text: Markdown
