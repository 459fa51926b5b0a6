# CLIENT=careless gmap drill examples/checkout/outage.yml    fails
# CLIENT=careful  gmap drill examples/checkout/outage.yml    passes
service:
  start: python3 checkout.py "${CLIENT:-careful}"
  env: { PRICING_URL: "${pricing.url}", PORT: "${PORT:8500}" }
  ready: http://127.0.0.1:${PORT:8500}/health

dependencies:
  pricing:
    reply: { body: { price: 40, source: pricing } }
    latency: { p50: 20ms, p99: 80ms }

load:
  rate: 20/s
  get: http://127.0.0.1:${PORT:8500}/checkout

phases:
  - { name: healthy, for: 3s }
  - { name: outage, for: 8s, faults: { pricing: hang } }
  - { name: restored, for: 6s }

expect:
  - { during: outage, answered: 99%, within: 800ms }
  - { during: outage, succeeded: 99% }
  - { during: outage, dependency: pricing, callsPerRequest: 0.5 }
  - { recoversWithin: 4s }
  - { dependency: pricing, leakedConnections: 0 }
