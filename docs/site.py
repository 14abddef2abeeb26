"""Hooks for MkDocs, which put the example models into the site."""

from pathlib import Path

from mkdocs.structure.files import File


def on_files(files, config):
    for path in Path(config.docs_dir).parent.glob("examples/*.*"):
        files.append(File.generated(config, f"examples/{path.name}", abs_src_path=str(path)))


def on_page_markdown(markdown, **_):
    return markdown.replace("](../examples/", "](examples/")
