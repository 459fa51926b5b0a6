//! Counts and times of HTTP calls by route, for the meters and the monitor.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Meters, Reading, Samples, Timer, buckets};
use crate::config::{Config, ConfigError};

const METHODS: [&str; 7] = ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS"];

/// Inbound calls, or the outbound calls to one dependency. Routes are patterns, so they are few.
#[derive(Clone)]
pub struct Calls {
    started: Instant,
    /// The upper bounds of the histogram, in seconds.
    bounds: Arc<[f64]>,
    by_method: Arc<Mutex<BTreeMap<&'static str, BTreeMap<String, RouteCalls>>>>,
}

/// One route since the last reset.
pub struct CallSummary {
    /// Such as `GET`.
    pub method: &'static str,
    /// Such as `/bid/{id}`.
    pub route: String,
    /// All calls.
    pub count: u64,
    /// 5xx answers, and calls that got none.
    pub errors: u64,
    /// Least, mean, 99th percentile and most, in milliseconds.
    pub times: [f64; 4],
    /// Calls in the last minute.
    pub last_minute: u64,
    /// Calls in the last hour.
    pub last_hour: u64,
}

/// Times a call in progress. It is recorded when dropped, so one that is cancelled counts too.
pub struct Timing<'c> {
    calls: &'c Calls,
    method: &'c Method,
    route: &'c str,
    began: Instant,
    /// To be set once there is an answer.
    pub status: Option<u16>,
}

impl Drop for Timing<'_> {
    fn drop(&mut self) {
        self.calls
            .record(self.method, self.route, self.status, self.began.elapsed());
    }
}

impl Calls {
    /// They are reported as the timer `meter`, with `dependency` as the tag `client_name`.
    pub fn new(
        config: &Config,
        meters: &Meters,
        meter: &'static str,
        dependency: Option<&'static str>,
    ) -> Result<Self, ConfigError> {
        let calls = Self {
            bounds: config.fixed(move |root| buckets::read(root, meter))?.into(),
            started: Instant::now(),
            by_method: Arc::default(),
        };
        let observed = calls.clone();
        meters.observe(move |samples| observed.observe(meter, dependency, samples));
        Ok(calls)
    }

    /// Starts timing one call.
    pub fn begin<'c>(&'c self, method: &'c Method, route: &'c str) -> Timing<'c> {
        Timing {
            calls: self,
            method,
            route,
            began: Instant::now(),
            status: None,
        }
    }

    /// Each route that was called since the last reset.
    pub fn summaries(&self) -> Vec<CallSummary> {
        let second = self.started.elapsed().as_secs();
        let mut summaries = Vec::new();
        for (method, routes) in self.by_method.lock().iter() {
            for (route, calls) in routes {
                let Some(recent) = &calls.since_reset else {
                    continue;
                };
                let micros = &recent.micros;
                let times = [
                    micros.min() as f64,
                    micros.mean(),
                    micros.value_at_quantile(0.99) as f64,
                    micros.max() as f64,
                ];
                summaries.push(CallSummary {
                    method,
                    route: route.clone(),
                    count: micros.len(),
                    errors: recent.errors,
                    times: times.map(|micros| (micros / 100.0).round() / 10.0),
                    last_minute: recent.by_second.sum(second),
                    last_hour: recent.by_minute.sum(second / 60),
                });
            }
        }
        summaries
    }

    /// Starts the summaries again. The meters go on, since Prometheus would take it for a restart.
    pub fn reset(&self) {
        for calls in self
            .by_method
            .lock()
            .values_mut()
            .flat_map(BTreeMap::values_mut)
        {
            calls.since_reset = None;
        }
    }

    fn record(&self, method: &Method, route: &str, status: Option<u16>, took: Duration) {
        let method = METHODS
            .into_iter()
            .find(|known| *known == method.as_str())
            .unwrap_or("OTHER");
        let second = self.started.elapsed().as_secs();
        let mut by_method = self.by_method.lock();
        let routes = by_method.entry(method).or_default();
        let calls = match routes.get_mut(route) {
            Some(calls) => calls,
            None => routes.entry(route.to_owned()).or_default(),
        };
        calls
            .by_status
            .entry(status)
            .or_default()
            .add(took, second / 60, &self.bounds);
        if calls.since_reset.is_none() {
            calls.since_reset = SinceReset::new();
        }
        if let Some(recent) = &mut calls.since_reset {
            recent.errors += u64::from(status.is_none_or(|status| status >= 500));
            let _ = recent.micros.record(took.as_micros() as u64);
            recent.by_second.count(second);
            recent.by_minute.count(second / 60);
        }
    }

    fn observe(&self, meter: &'static str, dependency: Option<&str>, samples: &mut Samples) {
        let minute = self.started.elapsed().as_secs() / 60;
        for (method, routes) in self.by_method.lock().iter_mut() {
            for (route, calls) in routes {
                for (status, totals) in &mut calls.by_status {
                    let status = status.map_or("NONE".to_owned(), |status| status.to_string());
                    let mut tags = vec![("method", *method), ("uri", route), ("status", &status)];
                    tags.extend(dependency.map(|name| ("client_name", name)));
                    samples.push(
                        meter,
                        "HTTP calls",
                        &tags,
                        Reading::Timer(totals.timer(minute, &self.bounds)),
                    );
                }
            }
        }
    }
}

#[derive(Default)]
struct RouteCalls {
    /// `None` is a call that got no answer.
    by_status: BTreeMap<Option<u16>, Totals>,
    since_reset: Option<SinceReset>,
}

struct SinceReset {
    errors: u64,
    micros: Histogram<u64>,
    by_second: LastSixty,
    by_minute: LastSixty,
}

impl SinceReset {
    fn new() -> Option<Self> {
        Some(Self {
            errors: 0,
            micros: Histogram::new(2).ok()?,
            by_second: LastSixty::default(),
            by_minute: LastSixty::default(),
        })
    }
}

/// The number of calls in each of the last 60 seconds, or minutes, that had any.
#[derive(Default)]
struct LastSixty(VecDeque<(u64, u64)>);

impl LastSixty {
    fn count(&mut self, now: u64) {
        match self.0.back_mut() {
            Some((at, count)) if *at >= now => *count += 1,
            _ => {
                self.0.push_back((now, 1));
                self.0.retain(|(at, _)| at + 60 > now);
            }
        }
    }

    fn sum(&self, now: u64) -> u64 {
        let recent = self.0.iter().filter(|(at, _)| at + 60 > now);
        recent.map(|(_, count)| count).sum()
    }
}

#[derive(Default)]
struct Totals {
    count: u64,
    total: Duration,
    buckets: Vec<u64>,
    minute: u64,
    longest_this_minute: Duration,
    longest_last_minute: Duration,
}

impl Totals {
    fn add(&mut self, took: Duration, minute: u64, bounds: &[f64]) {
        self.count += 1;
        self.total += took;
        self.move_on_to(minute);
        self.longest_this_minute = self.longest_this_minute.max(took);
        self.buckets.resize(bounds.len(), 0);
        if let Some(bucket) = bounds.iter().position(|bound| took.as_secs_f64() <= *bound) {
            self.buckets[bucket] += 1;
        }
    }

    fn move_on_to(&mut self, minute: u64) {
        if minute > self.minute {
            let longest = std::mem::take(&mut self.longest_this_minute);
            let is_next = minute == self.minute + 1;
            self.longest_last_minute = if is_next { longest } else { Duration::ZERO };
            self.minute = minute;
        }
    }

    fn timer(&mut self, minute: u64, bounds: &[f64]) -> Timer {
        self.move_on_to(minute);
        let mut buckets = Vec::new();
        let mut at_or_below = 0;
        for (bound, count) in bounds.iter().zip(&self.buckets) {
            at_or_below += count;
            buckets.push((*bound, at_or_below));
        }
        Timer {
            count: self.count,
            total: self.total,
            max: self.longest_this_minute.max(self.longest_last_minute),
            buckets,
        }
    }
}
