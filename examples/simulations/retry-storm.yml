# A ten-second outage that never ends. Pricing comes back cold, and the retries triple its load.
# Its queue grows past the timeout, so all its work is for callers that have already given up.
dependencies:
  pricing: { latency: 20ms, capacity: 150/s, warmUp: 10s }

load: { rate: 100/s, arrivals: random }

phases:
  - { name: healthy, for: 10s }
  - { name: outage, for: 10s, faults: { pricing: down } }
  - { name: restored, for: 60s }

expect:
  - { recoversWithin: 30s }

caller: { replicas: 2 }

resilience4j:
  retry.instances.pricing: { maxAttempts: 3, waitDuration: 100ms }
  timelimiter.instances.pricing: { timeoutDuration: 500ms }
