import gzip
import itertools
import threading
import time

import pytest

from koda import KodaError
from koda.events import ToolFinished
from koda.permissions.approvals import Decision
from koda.tools.web import fetch
from koda.tools.web.html import convert_to_markdown
from tests.support.replies import make_call
from tests.support.site import Site
from tests.support.waiting import wait_until

PAGE = """<html><head><title>Guide</title><style>p {color: red}</style><script>track()</script></head><body>
<nav><a href="/">Home</a></nav>
<main><h1>Set up<a class="headerlink" href="#top">¶</a></h1>
<p>Call <code>load_all()</code>; see <a href="api.html">the API</a>.</p>
<div class="highlight-python"><div><pre><span>if</span> a &lt; b:
    <a href="x">run</a>()</pre></div></div></main><footer>Imprint</footer></body></html>"""


@pytest.fixture
def site(serve):
    return serve(Site)


@pytest.fixture
def fetch_with_answer(make_agent, server):
    """Run a turn in which the model reads `url`. Return the result and the questions, which all get `answer`."""

    def run_turn(request, url, answer):
        questions = []
        agent = make_agent(server, lambda permission: questions.append(permission) or Decision(answer))
        server.script = [make_call("read_file", path=url)]
        (result,) = [event for event in agent.run(request) if isinstance(event, ToolFinished)]
        return result, questions

    return run_turn


def stream_slowly():
    while True:
        time.sleep(0.02)
        yield b"x"


def test_a_page_becomes_markdown_with_its_code():
    assert convert_to_markdown(PAGE.encode(), "utf-8") == (
        "# Set up\n\nCall `load_all()`; see [the API](api.html).\n\n```python\nif a < b:\n    run()\n```"
    )


def test_converts_unusual_pages():
    assert convert_to_markdown(b"<pre>```\ninner\n```</pre>", None) == "````\n```\ninner\n```\n````"
    assert convert_to_markdown('<meta charset="koi8-r"><p>Привет</p>'.encode("koi8-r"), None) == "Привет"
    assert convert_to_markdown(b"<ol start=3><li>a<ul><li>b<li>c</ul><li>d</ol>", None) == "3. a\n   - b\n   - c\n4. d"
    assert convert_to_markdown(b"<div>" * 3000 + b"deep", None).endswith("\ndeep")


def test_url_after_an_at_sign_is_attached_without_approval(site, make_agent, server):
    url = site.add_page("/guide_(v2)", PAGE)
    make_agent(server, approve="ask").ask(f"Follow @{url}#top, and (see @{url}).")
    assert "if a < b:\n    run()" in server.get_last_prompt()


def test_a_page_that_cannot_be_attached_sends_no_request(site, agent, server):
    with pytest.raises(KodaError, match="answered 404"):
        agent.ask(f"Follow @{site.url}/none")
    assert server.requests == []


def test_a_long_page_is_paged_and_searched_from_one_download(site, run_tool):
    url = site.add_page("/long", "".join(f"<p>Paragraph {number}</p>" for number in range(3000)))
    assert "offset=" in run_tool("read_file", path=url).text
    assert "Paragraph 2999" in run_tool("read_file", path=url, offset=5990).text
    assert "Paragraph 1234" in run_tool("search", pattern="Paragraph 1234", path=url).text
    assert len(site.received) == 1
    site.add_page("/long", "<p>New</p>")
    assert "New" in run_tool("read_file", path=url).text


def test_only_a_url_that_the_user_did_not_type_needs_approval(site, fetch_with_answer):
    url = site.add_page("/a", "plain", "text/plain")
    result, questions = fetch_with_answer(f"Read {url}.", url, False)
    assert (result.ok, questions) == (True, [])
    result, questions = fetch_with_answer(f"Read {url}.", f"{url}?key=1", False)
    assert not result.ok
    assert [(item.action, item.subject) for item in questions] == [("fetch", f"{url}?key=1")]
    assert len(site.received) == 1


def test_piped_text_approves_no_url(site, make_agent, server):
    url = site.add_page("/a", "plain")
    server.script = [make_call("read_file", path=url)]
    assert list(make_agent(server, approve="ask").run("Review this.", f"see @{url}"))[-1].outcome == "refused"
    assert site.received == []


def test_only_a_redirect_to_another_host_is_asked_about(site, serve, fetch_with_answer):
    other = serve(Site)
    site.add_page("/new", "moved here")
    near, far = (
        site.add_page("/near", status=301, Location="/new"),
        site.add_page("/far", status=302, Location=other.add_page("/b", "there")),
    )
    result, questions = fetch_with_answer(near, near, False)
    assert "moved here" in result.text
    assert questions == []
    result, questions = fetch_with_answer(far, far, False)
    assert [item.subject for item in questions] == [f"{other.url}/b"]
    assert other.received == []
    assert "there" in fetch_with_answer(far, far, True)[0].text


def test_what_cannot_be_read_gets_one_line(site, run_tool, closed_address, project):
    cases = {
        site.add_page("/loop", status=302, Location="/loop"): "redirects more than 10 times",
        site.add_page("/file", status=302, Location=f"file://{project}/a"): "must begin with http",
        site.add_page("/huge", itertools.repeat(b"x" * 2**20)): "limit of 10 MB",
        site.add_page("/packed", gzip.compress(b"x" * 20 * 2**20), Content_Encoding="gzip"): "limit of 10 MB",
        site.add_page("/paper", b"%PDF-1.7", "application/pdf"): "is a PDF",
        site.add_page("/archive", b"PK\0\0", "application/zip"): "binary",
        site.url.replace("//", "//name:word@"): "holds a user name",
        f"http://{closed_address}/": "could not be fetched (Connection refused)",
    }
    for url, expected_text in cases.items():
        result = run_tool("read_file", path=url)
        assert not result.ok
        assert expected_text in result.text


def test_time_is_capped(site, run_tool, monkeypatch):
    monkeypatch.setattr(fetch, "PAGE_TIMEOUT_SECONDS", 0.3)
    assert "limit of 0.3 s" in run_tool("read_file", path=site.add_page("/slow", stream_slowly())).text


def test_a_cancel_ends_a_download(site, agent, server):
    def cancel_when_requested():
        wait_until(lambda: site.received)
        agent.cancel()

    threading.Thread(target=cancel_when_requested).start()
    server.script = [make_call("read_file", path=site.add_page("/slow", stream_slowly()))]
    assert list(agent.run("Read it."))[-1].outcome == "stopped"


def test_no_password_goes_along(site, run_tool, home):
    (home / ".netrc").write_text("machine 127.0.0.1 login me password secret\n")
    assert (
        "Grüße"
        in run_tool(
            "read_file", path=site.add_page("/a", "Grüße".encode("latin-1"), "text/plain; charset=latin-1")
        ).text
    )
    assert "Authorization" not in site.received[0][1]
