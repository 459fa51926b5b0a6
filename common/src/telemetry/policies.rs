//! The policies' meters, under Resilience4j's names and tags.

use gmap_resilience::{CircuitState, PolicyKind, Registry};

use super::{Reading, Samples, Timer};

/// Writes the meters of one instance.
struct Instance<'s> {
    samples: &'s mut Samples,
    tags: Vec<(&'s str, &'s str)>,
}

impl Instance<'_> {
    fn put(
        &mut self,
        name: &'static str,
        description: &'static str,
        tag: Option<(&str, &str)>,
        reading: Reading,
    ) {
        let tags: Vec<_> = self.tags.iter().copied().chain(tag).collect();
        self.samples.push(name, description, &tags, reading);
    }

    fn gauge(&mut self, name: &'static str, description: &'static str, value: impl Into<f64>) {
        self.put(name, description, None, Reading::Gauge(value.into()));
    }

    fn by_kind(
        &mut self,
        name: &'static str,
        description: &'static str,
        kinds: impl IntoIterator<Item = (&'static str, Reading)>,
    ) {
        kinds
            .into_iter()
            .for_each(|(kind, reading)| self.put(name, description, Some(("kind", kind)), reading));
    }
}

pub(crate) fn observe(registry: &Registry, samples: &mut Samples) {
    let settings = registry.settings();
    let mut write = |kind, name: &str, meters: &dyn Fn(&mut Instance<'_>)| {
        let Some(extra) = settings.meter_tags(kind) else {
            return;
        };
        let extra = extra
            .iter()
            .filter(|(key, _)| !["name", "kind", "state"].contains(&key.as_str()));
        let tags = [("name", name)]
            .into_iter()
            .chain(extra.map(|(key, value)| (key.as_str(), value.as_str())));
        meters(&mut Instance {
            samples,
            tags: tags.collect(),
        });
    };
    let gauge = |count: u64| Reading::Gauge(count as f64);

    for breaker in registry.circuit_breakers() {
        let now = breaker.metrics();
        write(PolicyKind::CircuitBreaker, breaker.name(), &|out| {
            let calls = [
                ("successful", now.successful),
                ("failed", now.failed),
                ("ignored", now.ignored),
            ]
            .map(|(kind, calls)| {
                (
                    kind,
                    Reading::Timer(Timer {
                        count: calls.count,
                        total: calls.total_time,
                        max: calls.max_time,
                        buckets: Vec::new(),
                    }),
                )
            });
            out.by_kind(
                "resilience4j.circuitbreaker.calls",
                "Calls through the breaker",
                calls,
            );
            let refused = [("not_permitted", Reading::Counter(now.not_permitted_total))];
            out.by_kind(
                "resilience4j.circuitbreaker.not.permitted.calls",
                "Calls that the breaker refused",
                refused,
            );
            for state in CircuitState::ALL {
                let (name, value) = (
                    state.to_string().to_lowercase(),
                    gauge((*state == now.state).into()),
                );
                out.put(
                    "resilience4j.circuitbreaker.state",
                    "1 for the breaker's state",
                    Some(("state", &name)),
                    value,
                );
            }
            let split = |all: u64, failed| {
                [
                    ("successful", gauge(all - failed)),
                    ("failed", gauge(failed)),
                ]
            };
            out.by_kind(
                "resilience4j.circuitbreaker.buffered.calls",
                "Calls in the window",
                split(now.buffered_calls, now.failed_calls),
            );
            out.by_kind(
                "resilience4j.circuitbreaker.slow.calls",
                "Slow calls in the window",
                split(now.slow_calls, now.slow_failed_calls),
            );
            out.gauge(
                "resilience4j.circuitbreaker.failure.rate",
                "Percent of calls that failed, or -1",
                now.failure_rate.unwrap_or(-1.0),
            );
            out.gauge(
                "resilience4j.circuitbreaker.slow.call.rate",
                "Percent of calls that were slow, or -1",
                now.slow_call_rate.unwrap_or(-1.0),
            );
        });
    }
    for retry in registry.retries() {
        let now = retry.metrics();
        write(PolicyKind::Retry, retry.name(), &|out| {
            let calls = [
                ("successful_without_retry", now.successful_without_retry),
                ("successful_with_retry", now.successful_with_retry),
                ("failed_without_retry", now.failed_without_retry),
                ("failed_with_retry", now.failed_with_retry),
            ];
            out.by_kind(
                "resilience4j.retry.calls",
                "Calls through the retry",
                calls.map(|(kind, n)| (kind, Reading::Counter(n))),
            );
            out.put(
                "gmap.retry.budget.exhausted",
                "Retries that the budget stopped",
                None,
                Reading::Counter(now.budget_exhausted),
            );
        });
    }
    for limiter in registry.rate_limiters() {
        let now = limiter.metrics();
        write(PolicyKind::RateLimiter, limiter.name(), &|out| {
            out.gauge(
                "resilience4j.ratelimiter.available.permissions",
                "Permits left in this period",
                now.available_permissions as f64,
            );
            out.gauge(
                "resilience4j.ratelimiter.waiting_threads",
                "Callers waiting for a permit",
                now.waiting,
            );
        });
    }
    for limiter in registry.time_limiters() {
        let now = limiter.metrics();
        write(PolicyKind::TimeLimiter, limiter.name(), &|out| {
            let calls = [
                ("successful", now.successful),
                ("failed", now.failed),
                ("timeout", now.timed_out),
            ];
            out.by_kind(
                "resilience4j.timelimiter.calls",
                "Calls through the time limiter",
                calls.map(|(kind, n)| (kind, Reading::Counter(n))),
            );
        });
    }
    for bulkhead in registry.bulkheads() {
        let (now, most) = (bulkhead.metrics(), bulkhead.config().max_concurrent_calls);
        write(PolicyKind::Bulkhead, bulkhead.name(), &|out| {
            out.gauge(
                "resilience4j.bulkhead.available.concurrent.calls",
                "Free slots",
                now.available,
            );
            out.gauge(
                "resilience4j.bulkhead.max.allowed.concurrent.calls",
                "All slots",
                most,
            );
        });
    }
    for bulkhead in registry.queued_bulkheads() {
        let (now, config) = (bulkhead.metrics(), bulkhead.config());
        write(PolicyKind::ThreadPoolBulkhead, bulkhead.name(), &|out| {
            out.gauge(
                "resilience4j.bulkhead.queue.depth",
                "Callers in the queue",
                now.waiting,
            );
            out.gauge(
                "resilience4j.bulkhead.queue.capacity",
                "The queue's capacity",
                config.queue_capacity,
            );
            // There are no threads: a slot stands for one, and all of them always exist.
            out.gauge(
                "resilience4j.bulkhead.thread.pool.size",
                "All slots",
                config.max_concurrent_calls,
            );
            out.gauge(
                "resilience4j.bulkhead.core.thread.pool.size",
                "All slots",
                config.max_concurrent_calls,
            );
            out.gauge(
                "resilience4j.bulkhead.max.thread.pool.size",
                "All slots",
                config.max_concurrent_calls,
            );
            out.gauge(
                "resilience4j.bulkhead.active.thread.count",
                "Slots in use",
                now.in_use,
            );
            out.gauge(
                "resilience4j.bulkhead.available.thread.count",
                "Free slots",
                now.available,
            );
        });
    }
}
