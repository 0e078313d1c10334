"""MkDocs hooks. They bring the README, the changelog and the examples into the site, from outside docs/."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    pages = {"index.md": ROOT / "README.md", "changelog.md": ROOT / "CHANGELOG.md"}
    for name, path in pages.items():
        text = path.read_text("utf-8").replace("](docs/", "](").replace("](CHANGELOG.md", "](changelog.md")
        files.append(File.generated(config, name, content=text))
    for path in (ROOT / "examples").glob("*.py"):
        text = f"# examples/{path.name}\n\n```python\n{path.read_text('utf-8')}```\n"
        files.append(File.generated(config, f"examples/{path.name}.md", content=text))
    return files


def on_page_markdown(markdown, **_):
    for path in (ROOT / "examples").glob("*.py"):
        markdown = markdown.replace(f"](../examples/{path.name})", f"](examples/{path.name}.md)")
    return markdown
