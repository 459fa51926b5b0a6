# What the `production` profile must achieve, for `gmap simulate` and `gmap tune`.
dependencies:
  userservice: { latency: { p50: 3ms, p99: 30ms }, instance: bidservice }

load: { rate: 40/s, arrivals: random }

phases:
  - { name: healthy, for: 10s }
  - { name: flaky, for: 20s, faults: { userservice: { errors: 30% } } }
  - { name: calm, for: 10s }
  - { name: hung, for: 30s, faults: { userservice: hang } }
  - { name: restored, for: 15s }

expect:
  # The deadline is 2s, and the fallback needs the last tenth.
  - { succeeded: 100%, within: 1.8s }
  - { during: hung, answered: 85%, within: 50ms }
  - { during: flaky, callsPerRequest: 1.3 }
  - { during: hung, callsPerRequest: 0.25 }
  - { recoversWithin: 5s }

caller: { settings: application.yml, profile: production, library: gmap, fallback: true }
