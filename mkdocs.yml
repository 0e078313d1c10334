site_name: holoserve
site_dir: build/site
strict: true
hooks: [scripts/site_pages.py]

theme:
  name: material
  font: false # the site then needs no network
  palette: { primary: teal, accent: teal }
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight: { extend_pygments_lang: [{ name: console, lang: sh }] } # ours have no prompts
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

validation:
  links: { absolute_links: warn, anchors: warn, unrecognized_links: warn }
  nav: { omitted_files: warn }

not_in_nav: examples/*

nav:
  - Home: index.md
  - Start: [first-light.md, how-it-works.md, glossary.md]
  - Guides: [renderer.md, show.md, spots.md, timing.md, own-model.md, figures.md, gpu.md, remote.md, docker.md]
  - Topics:
      [running.md, window.md, safety.md, rig.md, calibration.md, encoders.md, python.md, clients.md, files.md, protocol.md]
  - Reference: [reference/python.md, reference/commands.md, reference/rig-keys.md, reference/messages.md]
  - The project: [results.md, tested.md, development.md, changelog.md]
