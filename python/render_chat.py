"""Renders chat templates as transformers does, in Jinja2's sandbox and under limits on time and memory.

Standard input is a socket. Each line on it is a JSON request, and gets one line in answer:
    {"template"?, "variables"}  ->  {"text", "marked"?}  or  {"error"}
A request without a template uses the one before. `marked` holds the byte ranges of {% generation %} blocks.
"""

import contextlib
import itertools
import json
import os
import re
import resource
import signal
import socket
import uuid
from datetime import datetime
from typing import Any, NoReturn

import jinja2
import jinja2.ext
from jinja2.sandbox import ImmutableSandboxedEnvironment

MARK = uuid.uuid4().hex  # no text can hold it


class GenerationBlocks(jinja2.ext.Extension):
    """Writes `mark` around the output of each {% generation %} block."""

    tags = {"generation"}
    mark = ""

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("_enclose"), [], [], body).set_lineno(line)

    def _enclose(self, caller: Any) -> str:
        return f"{self.mark}{caller()}{self.mark}"


def raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja2's own filter escapes HTML and sorts the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def make_environment() -> jinja2.Environment:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationBlocks, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = to_json
    environment.globals.update(raise_exception=raise_exception, strftime_now=lambda form: datetime.now().strftime(form))
    return environment


def render(template: jinja2.Template, variables: dict[str, Any], has_marks: bool, most_bytes: int) -> dict[str, Any]:
    GenerationBlocks.mark = ""
    text = template.render(variables)
    if len(text.encode()) > most_bytes:
        raise ValueError(f"its text is longer than {most_bytes} bytes")
    if not has_marks:
        return {"text": text}
    GenerationBlocks.mark = MARK
    parts = template.render(variables).split(MARK)
    if "".join(parts) != text or len(parts) % 2 == 0:
        return {"text": text, "marked": []}  # the template reworks what its blocks write
    ends = list(itertools.accumulate(len(part.encode()) for part in parts))
    return {"text": text, "marked": list(zip(ends[::2], ends[1::2], strict=False))}


def serve(seconds: float, memory_bytes: int, added_bytes: int) -> None:
    environment, source, template = make_environment(), "", None
    with socket.socket(fileno=0) as channel, channel.makefile("rb") as requests:
        for line in requests:
            signal.setitimer(signal.ITIMER_PROF, seconds)  # which ends this process, even inside C code
            try:
                request = json.loads(line)
                if "template" in request:
                    source, template = request["template"], None
                template = template or environment.from_string(source)
                has_marks = re.search(r"\{%[-+]?\s*generation\s*[-+]?%\}", source) is not None
                answer = render(template, request["variables"], has_marks, 2 * len(line) + added_bytes)
            except MemoryError:
                answer = {"error": f"it needs more than {memory_bytes >> 20} MiB of memory"}
            except Exception as error:
                cause = f"line {error.lineno}: " if isinstance(error, jinja2.TemplateSyntaxError) else ""
                answer = {"error": f"{cause}{error}"[:400].encode(errors="replace").decode()}
            channel.sendall(json.dumps(answer).encode() + b"\n")


def main(seconds: str, memory_bytes: str, added_bytes: str) -> NoReturn:
    """`added_bytes` is how much longer than twice its request a text may be."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # the job decides when it ends, and then closes the socket
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    ceiling = resource.getrlimit(resource.RLIMIT_AS)[1]
    most = int(memory_bytes) if ceiling == resource.RLIM_INFINITY else min(int(memory_bytes), ceiling)
    resource.setrlimit(resource.RLIMIT_AS, (most, most))
    with contextlib.suppress(ConnectionError):
        serve(float(seconds), most, int(added_bytes))
    os._exit(0)  # nobody is left to read a result
