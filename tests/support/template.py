"""A chat template that, like those of reasoning models, rewrites earlier turns when a user message arrives."""

from itertools import pairwise

import jinja2

from tests.support.server import LlamaCpp, Ollama, get_message_text, measure_common_prefix, tokenize_text

REWRITING = """\
{%- set last = namespace(query=0) -%}
{%- for m in messages if m.role == 'user' -%}
  {%- if not (m.content.startswith('<tool_response>') and m.content.endswith('</tool_response>')) -%}
    {%- set last.query = m.at -%}
  {%- endif -%}
{%- endfor -%}
{{ tools | tojson }}
{% for m in messages -%}
<{{ m.role }}>
{% if m.role == 'assistant' and m.at > last.query %}<think>{{ m.thinking or m.reasoning_content }}</think>{% endif -%}
{{ m.content }}{{ m.tool_calls or '' }}{{ '' if loop.last and m.role == 'assistant' else '<end>\\n' }}
{%- endfor -%}
{{ '' if messages[-1].role == 'assistant' else '<assistant>\\n<think>' }}"""
PRESERVING = REWRITING.replace("m.at > last.query", "(preserve_thinking or m.at > last.query)")

# Qwen3.5's rules: an earlier turn loses its reasoning, which is read from the content if its field is empty.
CHATML_THINKING = """\
{%- set last = namespace(query=0) -%}
{%- for m in messages -%}
  {%- if m.role == 'user' and not m.content.startswith('<tool_response>') -%}
    {%- set last.query = loop.index0 -%}
  {%- endif -%}
{%- endfor -%}
{%- for m in messages -%}
  {%- set body = namespace(text=m.content | trim, thought=m.reasoning_content or m.thinking or '') -%}
  {%- if m.role == 'assistant' and not m.reasoning_content and '</think>' in body.text -%}
    {%- set body.text = body.text.split('</think>')[-1] | trim -%}
  {%- endif -%}
  {{- '<|im_start|>' + m.role + '\\n' -}}
  {%- if m.role == 'assistant' and loop.index0 > last.query -%}
    {{- '<think>\\n' + body.thought | trim + '\\n</think>\\n\\n' -}}
  {%- endif -%}
  {{- body.text -}}
  {%- for call in m.tool_calls or [] -%}
    {{- ('\\n\\n' if body.text else '') + '<tool_call>' + call.function.name + '</tool_call>' -}}
  {%- endfor -%}
  {{- '<|im_end|>\\n' -}}
{%- endfor -%}
{{- '<|im_start|>assistant\\n<think>\\n' -}}"""
# Ollama's renderer for Qwen3.5 always removes the content's first block.
OLLAMA_THINKING = CHATML_THINKING.replace("split('</think>')[-1]", "split('</think>', 1)[-1]")


class Templated:
    """Renders `source`, and reads plain text into its cache."""

    source = REWRITING

    def render_prompt(self, body):
        messages = [
            item | {"content": get_message_text(item), "at": index} for index, item in enumerate(body["messages"])
        ]
        options = body.get("chat_template_kwargs", {})
        return jinja2.Template(self.source).render(messages=messages, tools=body.get("tools", []), **options)

    def prefill_text(self, body):
        self.prefill_requests.append(body)
        self.cache = tokenize_text(body["prompt"])
        return {}

    def count_cache_breaks(self):
        """Return the number of requests that did not extend the previous one."""
        prompts = [self.render_prompt(body).removesuffix("<assistant>\n<think>") for body in self.requests]
        return sum(measure_common_prefix(a, b) < len(a.removesuffix("<end>\n")) for a, b in pairwise(prompts))


class TemplatedLlamaCpp(Templated, LlamaCpp):
    def __init__(self, source=REWRITING, window=8192):
        super().__init__(window)
        self.source = source
        self.props["chat_template"] = source
        self.routes["/completion"] = self.prefill_text


class TemplatedOllama(Templated, Ollama):
    def __init__(self, window=8192):
        super().__init__(window)
        self.model_info |= {"general.architecture": "qwen35", "qwen35.ssm.state_size": 128}
        self.routes["/api/generate"] = self.prefill_text
