# One scenario for the prediction and for the proof:
#     gmap simulate examples/weather/outage.yml
#     cargo build -p weather && gmap drill examples/weather/outage.yml
service:
  start: ../../target/debug/weather
  env: { FORECASTS_URL: "${forecasts.url}", SERVER_PORT: "${PORT:8082}" }
  ready: http://127.0.0.1:${PORT:8082}/actuator/health/readiness

dependencies:
  forecasts: { latency: 20ms, instance: weather }

load:
  rate: 20/s
  get: http://127.0.0.1:${PORT:8082}/weather/oslo

phases:
  - { name: healthy, for: 3s }
  - { name: outage, for: 10s, faults: { forecasts: hang } }
  - { name: restored, for: 8s }

expect:
  - { during: outage, answered: 99%, within: 2.5s }
  - { during: outage, callsPerRequest: 0.5 }
  - { recoversWithin: 7s }

caller: { settings: application.yml, library: gmap }
