"""Recognises text that a template engine has yet to fill in."""

import re

_HELM = "a Helm template; import what `helm template` prints"
_ENGINES = (
    (r"\{\{-? *([^}\n]{0,200}\.(Values|Release|Chart|Capabilities)\b|(include|template|define|toYaml|tpl) )", _HELM),
    (r"<%[-=#]? [^\n]{0,500}?%>|<%=", "an ERB or EJS template"),
    (r"\{%-? *(if|for|set|end\w+|include|raw|macro)\b", "a Jinja template"),
    (r"\{\{-? *(if|range|with|end)\b|\{\{-? *\.[A-Za-z]", "a Go template"),
    (
        r"\{\{[-#/]? *[A-Za-z_][\w.\[\]'\"]{0,200} *(\|[^\n}]{0,200}|\([^\n}]{0,200})?-?\}\}",
        "a Jinja or Mustache template",
    ),
    (r"\[%-? [^\n]{0,500}? -?%\]|!!\(\*", "a Perl template"),
    (r"%\{~? *(if|for|endif|endfor)\b", "a Terraform template"),
    (r"(?<![\w@.])@[A-Za-z_]\w{1,60}@(?![\w.])", "an Autoconf or CMake template"),
    (r"(?<![\w.])__(?!DIR__|FILE__)[A-Z][A-Z0-9_]{1,60}__(?!\w)", "a template with placeholders"),
)
_PATTERNS = [(re.compile(pattern), name) for pattern, name in _ENGINES]
# docker, kubectl, gh and others take a Go template as an argument.
_FORMAT_OPTION = re.compile(r"--format\b|--template\b|go-template|\binspect\b")
# Only a template where no shell will read it.
_VARIABLE = re.compile(r"\$\{\{?[A-Za-z_][^}\n]{0,200}\}|\$\(?[A-Z_][A-Z0-9_]+\)?|#\{[^}\n]{1,200}\}")
_YTT = re.compile(r"^#@ ?(load|data/|if |for )|: #@ ", re.MULTILINE)


def template_in(text: str, *, variables: bool = False) -> str | None:
    """Says what kind of template the text is, and what to do. With `variables`, `${NAME}` counts too."""
    patterns = _PATTERNS[:3] if _FORMAT_OPTION.search(text) else _PATTERNS
    for pattern, name in (*patterns, *([(_VARIABLE, "a template with variables")] * variables)):
        if found := pattern.search(text):
            advice = name if name is _HELM else f"{name}; render it, and import the result"
            return f"{found[0][:40].strip()} shows that this is {advice}"
    return None


def template_line(text: str) -> tuple[int, str] | None:
    """The first line, outside comments, that shows a file to be a template, and what to say of it."""
    for number, line in enumerate(text.split("\n"), 1):
        if not line.lstrip().startswith("#") and (said := template_in(line[:20_000])):
            return number, said
    return None


def ytt_line(text: str) -> tuple[int, str] | None:
    """ytt writes its code in comments, so such a file is YAML all the same."""
    found = _YTT.search(text)
    advice = "#@ shows that this is a ytt template; import what `ytt -f` prints"
    return (text.count("\n", 0, found.start()) + 1, advice) if found else None
