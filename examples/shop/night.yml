# Pricing hangs for five minutes at night, when each replica gets a call every six seconds.
dependencies:
  pricing:
    latency: { p50: 20ms, p99: 80ms }

load: { rate: 1/s, arrivals: random }

phases:
  - { name: healthy, for: 10m }
  - { name: outage, for: 5m, faults: { pricing: hang } }
  - { name: restored, for: 10m }

expect:
  - { during: outage, answered: 99%, within: 800ms }
  - { during: outage, callsPerRequest: 2 }
  - { recoversWithin: 2m }

caller: { settings: application.yml, replicas: 6, fallback: true }
