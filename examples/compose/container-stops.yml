# gmap drill examples/compose/container-stops.yml
#
# Here the checkout service runs beside the drill. If yours is in the project too, have the drill
# listen where containers can reach it, and give your service that address:
#     listen: 0.0.0.0:8401      PRICING_URL: http://host.docker.internal:8401
service:
  start: docker compose --project-name gmap-example up --detach && python3 ../checkout/checkout.py careful
  stop: docker compose --project-name gmap-example down --timeout 1
  env: { PRICING_URL: "${pricing.url}" }
  ready: http://127.0.0.1:8500/health
  readyWithin: 2m

dependencies:
  pricing: { proxy: "http://127.0.0.1:8400" }

load:
  rate: 20/s
  get: http://127.0.0.1:8500/checkout

phases:
  - { name: healthy, for: 3s }
  - name: stopped
    for: 6s
    faults:
      pricing:
        run: docker compose --project-name gmap-example stop --timeout 1 pricing
        undo: docker compose --project-name gmap-example start pricing
  - { name: restored, for: 6s }

expect:
  - { during: stopped, succeeded: 99%, within: 800ms }
  - { during: stopped, callsPerRequest: 0.5 }
  - { recoversWithin: 4s }
