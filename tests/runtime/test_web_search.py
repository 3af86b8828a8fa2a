"""`web.search` through a real session, against stand-ins on loopback."""

import json
from urllib.parse import parse_qs

import pytest

import pinfold
from pinfold.settings import locations
from pinfold.settings.secrets import set_secret
from pinfold.tools.web_search import configured_engine
from support.governed import SECRET, session
from support.origins import Origin
from support.sites import page


def configure(text):
    locations.config_dir().mkdir(0o700, exist_ok=True)
    (locations.config_dir() / "search.toml").write_text(text)


@pytest.fixture
def site():
    with Origin() as site:
        yield site


@pytest.fixture
def search(workspace, site):
    async def search(engine, body, status=200, headers=None, more="", allowed=True, **arguments):
        configure(f'version = 1\nengine = "{engine}"\nurl = "{site.url}/api/"')
        site.routes["/api/search"] = page(
            body if isinstance(body, bytes) else json.dumps(body).encode(), headers, status
        )
        async with session(workspace, f'net.allow = ["127.0.0.1:{site.port}"]\n' * allowed + more) as s:
            return await s.call("web.search", **{"query": "otters", **arguments})

    return search


async def test_searxng_results_are_listed_and_the_query_stays_text(search, site):
    results = [{"title": f"T\n{n}", "url": f"https://a.example/{n}", "content": "a\n\n9. <b>"} for n in range(3)]
    result = await search("searxng", {"results": [{"url": None}, *results]}, query="é&format=csv #", count=2)
    assert result.output == "\n\n".join(f"{n + 1}. T {n}\n   https://a.example/{n}\n   a 9. <b>" for n in range(2))
    assert parse_qs(site.requests[0].path.partition("?")[2]) == {"q": ["é&format=csv #"], "format": ["json"]}


async def test_braves_key_reaches_brave_and_never_the_model(search, site):
    set_secret("brave", SECRET)
    key = f'[[credential]]\nsecret = "brave"\nhost = "127.0.0.1:{site.port}"\n'
    key += 'header = "X-Subscription-Token"\nformat = "{}"'
    assert "[[credential]]" in (await search("brave", {})).output and not site.requests
    body = {"web": {"results": [{"title": "Q&amp;A", "url": "https://a.example/", "description": f"key {SECRET}"}]}}
    result = await search("brave", body, more=key)
    assert result.output.startswith("1. Q&A\n   https://a.example/\n   key ") and SECRET not in result.output
    assert site.requests[0].headers["X-Subscription-Token"] == SECRET
    assert site.requests[0].path == "/api/search?q=otters&count=8&text_decorations=false"
    assert (await search("brave", {"type": "search"}, more=key)).output == "No results."


async def test_the_net_policy_binds_a_search(search, site):
    assert (await search("searxng", {"results": []}, allowed=False)).verdict == "deny" and not site.connections


@pytest.mark.parametrize(
    ("body", "status", "says"),
    [
        (b"", 403, "search.formats"),
        (b"", 429, "wait"),
        (b"", 302, "302"),
        (b"<html>", 200, "did not answer as searxng"),
        ({"results": [1]}, 200, "did not answer as searxng"),
        ({"results": [], "unresponsive_engines": [["a", "timeout"]]}, 200, "try again"),
    ],
)
async def test_a_bad_answer_is_a_failure_with_a_remedy(search, site, body, status, says):
    result = await search("searxng", body, status, {"Location": f"{site.url}/elsewhere"})
    assert not result.ok and says in result.output and len(site.requests) == 1


async def test_it_is_offered_only_once_configured(workspace, site):
    async with session(workspace, tools=["web"]) as s:
        assert "no search engine" in (await s.call("web.search", query="a")).output
        model = pinfold.ScriptedProvider(["One.", "Two."])
        await s.run("Go.", provider=model)
        configure(f'engine = "searxng"\nurl = "{site.url}"')
        await s.run("Go.", provider=model)
    assert [[tool.name for tool in each.tools] for each in model.requests] == [
        ["web.fetch"],
        ["web.fetch", "web.search"],
    ]


def test_the_file_is_checked():
    configure('engine = "brave"')
    assert configured_engine()[1:] == ("https://api.search.brave.com/res/v1/web/search", "api.search.brave.com:443")
    configure('engine = "searxng"\nurl = "http://search"')
    assert configured_engine().url == "http://search/search"
    for text in (
        "version = 2",
        "",
        "engine =",
        'engine = "searxng"',
        'key = "x"',
        'engine="brave"\nurl="http://u:p@a"',
    ):
        configure(text)
        with pytest.raises(pinfold.ConfigError, match=r"search\.toml"):
            configured_engine()


@pytest.mark.parametrize(("lasting", "second"), [("false", "ask"), ("true", "allow")])
async def test_a_second_search_needs_rules_that_hold_after_taint(workspace, site, lasting, second):
    configure(f'engine = "searxng"\nurl = "{site.url}"')
    site.routes["/search"] = b'{"results": []}'
    rules = (("tool", "web.search"), ("net", f"127.0.0.1:{site.port}"))
    policy = "".join(f'{kind}.allow = [{{ match = "{match}", after_taint = {lasting} }}]\n' for kind, match in rules)
    async with session(workspace, policy) as s:
        assert [(await s.call("web.search", query="a")).verdict for _ in range(2)] == ["allow", second]
