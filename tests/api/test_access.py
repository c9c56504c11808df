"""Who may call which route."""

import json

import pytest

from tests.api.service import Campaign, service

ADMIN_ROUTES = [
    ("GET", "/rollout"),
    ("POST", "/rollout"),
    ("GET", "/rollout/outcomes"),
    ("POST", "/models"),
    ("GET", "/models/serving"),
]


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with service(tmp_path_factory.mktemp("state")) as client:
        yield client


@pytest.mark.parametrize(
    "keys", [{"api_key": "engine"}, {"admin_key": "admin"}, {"api_key": "engine", "admin_key": "admin"}]
)
def test_only_the_admin_key_opens_the_rollout_and_the_models(tmp_path, keys):
    with service(tmp_path, **keys) as client:
        for method, path in ADMIN_ROUTES:
            for headers in ({}, bearer("engine"), bearer(""), bearer(None)):
                response = client.request(method, path, headers=headers)
                assert response.status_code == 401
                assert "SEGB_ADMIN_KEY" in response.json()["detail"]
        for path in ("/%72ollout", "/./%6Dodels/serving"):
            assert client.get(path, headers=bearer("engine")).status_code == 404
        opened = client.get("/rollout", headers=bearer("admin")).status_code == 200
        assert opened == ("admin_key" in keys)
        for key in keys.values():
            client.headers.update(bearer(key) | {"Host": "bids.example"})
            assert Campaign(client).bid(0)["source"] == "model"


@pytest.mark.parametrize(
    "headers",
    [
        *({"Host": host} for host in ("page.example", "localhost.page.example:80", "0.0.0.0", "[", "")),
        *({"Origin": origin} for origin in ("https://page.example", "null", "http://localhost:3000")),
        {"Sec-Fetch-Site": "cross-site"},
    ],
    ids=str,
)
def test_a_server_without_a_key_refuses_web_pages(client, campaign, headers):
    assert client.post("/bid", json=campaign.request(0), headers=headers).status_code == 403
    for method, path in [*ADMIN_ROUTES, ("DELETE", campaign.path), ("GET", "/metrics")]:
        assert client.request(method, path, headers=headers).status_code == 403
    assert not campaign.history()


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:8000", "[::1]:8000"])
def test_a_server_without_a_key_answers_its_own_names_and_its_own_page(client, campaign, host):
    for headers in ({}, {"Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}):
        assert client.post("/bid", json=campaign.request(0), headers=headers | {"Host": host}).is_success


@pytest.mark.parametrize("headers", [{}, {"Content-Type": "text/plain; application/json"}])
def test_a_body_that_a_page_could_send_unasked_is_not_read_as_json(client, campaign, headers):
    bodies = {
        "/bid": campaign.request(0),
        "/bid/batch": {"requests": [campaign.request(0)]},
        "/rollout": {"action": "controller", "on": True},
    }
    for path, body in bodies.items():
        assert client.post(path, content=json.dumps(body), headers=headers).status_code == 422
    assert not campaign.history()
    assert Campaign(client).bid(0)["source"] == "model"
