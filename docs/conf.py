"""Sphinx's settings. Its source folder is the checkout, so that links are the same as in git."""

project = html_title = "isolcpuset"
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["README.md", "docs/**.md", "examples/README.md"]
myst_heading_anchors = 4
html_theme = "furo"
html_show_copyright = False

_SIDEBAR = {
    "Tutorials": ["docs/tutorials/*", "examples/README"],
    "Tasks": ["docs/tasks/install", "docs/tasks/*"],
    "Concepts": ["docs/concepts/overview", "docs/concepts/*"],
    "Reference": ["docs/reference/index", "docs/reference/*"],
    "Evidence": ["docs/*"],
}


def _add_sidebar(app, name, source):
    """Here and not in the README, where it would show as a block of code."""
    for caption, pages in _SIDEBAR.items() if name == root_doc else ():
        options = [":hidden:", ":glob:", f":caption: {caption}"]
        source[0] += "\n".join(["", "```{toctree}", *options, *pages, "```", ""])


def setup(app):
    app.connect("source-read", _add_sidebar)
