//! Counts and times of HTTP calls by route, for the meters and the monitor.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Meters, Reading, Timer};

const BUCKETS: [f64; 12] = [
    0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0,
];

/// Inbound calls, or the outbound calls to one dependency. Routes are patterns, so they are few.
#[derive(Clone)]
pub(crate) struct Calls {
    started: Instant,
    routes: Arc<Mutex<BTreeMap<&'static str, BTreeMap<String, Route>>>>,
}

#[derive(Default)]
struct Route {
    /// By status, where `None` is a call that got no answer. A reset leaves these alone: to
    /// Prometheus it would look like a restart.
    totals: BTreeMap<Option<u16>, Totals>,
    since_reset: Option<SinceReset>,
}

#[derive(Default)]
struct Totals {
    count: u64,
    total: Duration,
    /// The longest call of this minute and of the one before, and which minute this is.
    longest: (Duration, Duration, u64),
    buckets: [u64; BUCKETS.len()],
}

struct SinceReset {
    errors: u64,
    micros: Histogram<u64>,
    by_second: VecDeque<(u64, u64)>,
    by_minute: VecDeque<(u64, u64)>,
}

/// One route since the last reset. Errors are 5xx answers and calls that got none.
pub(crate) struct CallSummary {
    pub(crate) call: String,
    pub(crate) count: u64,
    pub(crate) errors: u64,
    /// Least, mean, 99th percentile and most, in milliseconds.
    pub(crate) times: [f64; 4],
    pub(crate) last_minute: u64,
    pub(crate) last_hour: u64,
}

/// A call in progress. It is recorded when dropped, so one that is cancelled counts too.
pub(crate) struct Call<'c> {
    calls: &'c Calls,
    method: &'c Method,
    uri: &'c str,
    began: Instant,
    pub(crate) status: Option<u16>,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.calls
            .record(self.method, self.uri, self.status, self.began.elapsed());
    }
}

impl Calls {
    pub(crate) fn new(meters: &Meters, meter: &'static str, dependency: Option<&str>) -> Self {
        let calls = Self {
            started: Instant::now(),
            routes: Arc::default(),
        };
        let (observed, dependency) = (calls.clone(), dependency.map(str::to_owned));
        meters.observe(move |samples| {
            let minute = observed.started.elapsed().as_secs() / 60;
            for (method, routes) in observed.routes.lock().iter_mut() {
                for (uri, route) in routes {
                    for (status, totals) in &mut route.totals {
                        let status = status.map_or("NONE".to_owned(), |status| status.to_string());
                        let mut tags = vec![("method", *method), ("uri", uri), ("status", &status)];
                        tags.extend(dependency.as_deref().map(|name| ("client_name", name)));
                        samples.push(
                            meter,
                            "HTTP calls",
                            &tags,
                            Reading::Timer(totals.timer(minute)),
                        );
                    }
                }
            }
        });
        calls
    }

    pub(crate) fn begin<'c>(&'c self, method: &'c Method, uri: &'c str) -> Call<'c> {
        Call {
            calls: self,
            method,
            uri,
            began: Instant::now(),
            status: None,
        }
    }

    fn record(&self, method: &Method, uri: &str, status: Option<u16>, took: Duration) {
        const METHODS: [&str; 7] = ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS"];
        let method = METHODS
            .into_iter()
            .find(|known| *known == method.as_str())
            .unwrap_or("OTHER");
        let second = self.started.elapsed().as_secs();
        let mut all = self.routes.lock();
        let routes = all.entry(method).or_default();
        let route = match routes.get_mut(uri) {
            Some(route) => route,
            None => routes.entry(uri.to_owned()).or_default(),
        };
        route
            .totals
            .entry(status)
            .or_default()
            .add(took, second / 60);
        if route.since_reset.is_none() {
            let new = |micros| SinceReset {
                errors: 0,
                micros,
                by_second: VecDeque::new(),
                by_minute: VecDeque::new(),
            };
            route.since_reset = Histogram::new(2).ok().map(new);
        }
        if let Some(recent) = &mut route.since_reset {
            recent.errors += u64::from(status.is_none_or(|status| status >= 500));
            let _ = recent.micros.record(took.as_micros() as u64);
            count_in(&mut recent.by_second, second);
            count_in(&mut recent.by_minute, second / 60);
        }
    }

    pub(crate) fn summaries(&self) -> Vec<CallSummary> {
        let second = self.started.elapsed().as_secs();
        let last_sixty = |slots: &VecDeque<(u64, u64)>, now: u64| {
            slots
                .iter()
                .filter(|(at, _)| at + 60 > now)
                .map(|(_, n)| n)
                .sum()
        };
        let mut summaries = Vec::new();
        for (method, routes) in self.routes.lock().iter() {
            for (uri, recent) in routes
                .iter()
                .filter_map(|(uri, route)| Some((uri, route.since_reset.as_ref()?)))
            {
                let micros = &recent.micros;
                let times = [
                    micros.min() as f64,
                    micros.mean(),
                    micros.value_at_quantile(0.99) as f64,
                    micros.max() as f64,
                ];
                summaries.push(CallSummary {
                    call: format!("{method} {uri}"),
                    count: micros.len(),
                    errors: recent.errors,
                    times: times.map(|micros| (micros / 100.0).round() / 10.0),
                    last_minute: last_sixty(&recent.by_second, second),
                    last_hour: last_sixty(&recent.by_minute, second / 60),
                });
            }
        }
        summaries
    }

    pub(crate) fn reset(&self) {
        self.routes
            .lock()
            .values_mut()
            .flat_map(BTreeMap::values_mut)
            .for_each(|route| route.since_reset = None);
    }
}

/// Counts one call in the slot `now`, keeping the last 60 slots.
fn count_in(slots: &mut VecDeque<(u64, u64)>, now: u64) {
    match slots.back_mut() {
        Some((at, count)) if *at >= now => *count += 1,
        _ => {
            slots.push_back((now, 1));
            slots.retain(|(at, _)| at + 60 > now);
        }
    }
}

impl Totals {
    fn add(&mut self, took: Duration, minute: u64) {
        self.count += 1;
        self.total += took;
        self.age(minute);
        self.longest.0 = self.longest.0.max(took);
        if let Some(bucket) = BUCKETS
            .iter()
            .position(|bound| took.as_secs_f64() <= *bound)
        {
            self.buckets[bucket] += 1;
        }
    }

    fn age(&mut self, minute: u64) {
        let (current, _, at) = self.longest;
        if minute > at {
            self.longest = (
                Duration::ZERO,
                if minute == at + 1 {
                    current
                } else {
                    Duration::ZERO
                },
                minute,
            );
        }
    }

    fn timer(&mut self, minute: u64) -> Timer {
        self.age(minute);
        let cumulative = self.buckets.iter().scan(0, |sum, count| {
            *sum += count;
            Some(*sum)
        });
        let buckets = BUCKETS.into_iter().zip(cumulative).collect();
        Timer {
            count: self.count,
            total: self.total,
            max: self.longest.0.max(self.longest.1),
            buckets,
        }
    }
}
