# Twelve replicas share 2 requests a second. Each breaker wants 20 calls in a minute and sees 10,
# so none ever opens, and every caller waits for the timeout.
dependencies:
  pricing: { latency: 20ms }

load: { rate: 2/s }

phases:
  - { name: healthy, for: 5m }
  - { name: outage, for: 10m, faults: { pricing: hang } }
  - { name: restored, for: 5m }

expect:
  - { during: outage, answered: 80%, within: 100ms }

caller: { replicas: 12 }

resilience4j:
  circuitbreaker.instances.pricing:
    slidingWindowType: TIME_BASED
    slidingWindowSize: 60
    minimumNumberOfCalls: 20
    permittedNumberOfCallsInHalfOpenState: 1
  timelimiter.instances.pricing: { timeoutDuration: 2s }
