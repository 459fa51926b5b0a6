"""Models of the example shop, simulated and drilled: one written from its source, and one explored."""

import pytest

from conftest import assert_agree, run

GRAPH = """
service:
  start: python3 shop.py front 8600
  env: { CART_URL: "${cart.url}", STOCK_URL: "${stock.url}", PRICING_URL: "${pricing.url}", REVIEWS_URL: "${reviews.url}" }
load: { rate: 20/s, get: "http://127.0.0.1:8600/product" }
caller:
  calls:
    - work: 13ms
    - { to: cart, timeout: 800ms, attempts: 2, wait: 50ms }
    - together: [{ to: pricing, timeout: 400ms, optional: [errors] }, { to: reviews, optional: true }]
dependencies:
  cart:
    { start: python3 shop.py cart 8601, proxy: "http://127.0.0.1:8601", latency: 12ms,
      calls: [{ to: stock, timeout: 300ms, attempts: 3, wait: 100ms, backoff: 2 }] }
  stock: { start: python3 shop.py stock 8602, proxy: "http://127.0.0.1:8602", latency: 12ms }
  pricing: { start: python3 shop.py pricing 8603, proxy: "http://127.0.0.1:8603", latency: 12ms }
  reviews: { start: python3 shop.py reviews 8604, proxy: "http://127.0.0.1:8604", latency: 12ms }
"""


@pytest.mark.parametrize("fault", ["stock=errors:65%", "stock=hang", "pricing=slow:300ms"])
def test_the_simulator_agrees_with_five_real_services(shop, fault):
    (shop / "graph.yml").write_text(GRAPH)
    assert_agree(shop, "graph.yml", fault, points=5, calls=lambda real: max(real * 0.1, 0.02), median=0.1)


@pytest.fixture(scope="module")
def explored_model(shop):
    run(shop, "explore", "shop.yml", "--patience=5s", "--write=found")
    return "found/model.yml"


@pytest.mark.parametrize("fault", ["stock=errors:100%", "stock=hang", "pricing=errors:100%"])
def test_the_model_of_an_exploration_predicts(shop, explored_model, fault):
    assert_agree(shop, explored_model, fault, points=10, calls=lambda _: 0.25, median=0.15)
