//! A service's meters. They are read on demand, and feed the actuator, Prometheus and StatsD alike.
//!
//! Tag values must come from a bounded set: never from a request.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

type Source = Arc<dyn Fn(&mut Samples) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Meters(Arc<Mutex<Vec<Source>>>);

#[derive(Debug, Clone, Default)]
pub struct Counter(Arc<AtomicU64>);

/// What the sources say at one moment.
#[derive(Default)]
pub struct Samples(Vec<Sample>);

pub(crate) struct Sample {
    /// With dots, as Micrometer names meters.
    pub(crate) name: &'static str,
    pub(crate) description: &'static str,
    pub(crate) tags: Vec<(String, String)>,
    pub(crate) reading: Reading,
}

pub(crate) enum Reading {
    Gauge(f64),
    Counter(u64),
    Timer(Timer),
}

#[derive(Default)]
pub(crate) struct Timer {
    pub(crate) count: u64,
    pub(crate) total: Duration,
    pub(crate) max: Duration,
    /// Upper bounds in seconds, each with the count at or below it. May be empty.
    pub(crate) buckets: Vec<(f64, u64)>,
}

impl Meters {
    /// Registers a counter. Make each once, and keep it.
    pub fn counter(
        &self,
        name: &'static str,
        description: &'static str,
        tags: &[(&str, &str)],
    ) -> Counter {
        let (counter, tags) = (Counter::default(), owned(tags));
        let value = counter.clone();
        self.observe(move |samples| {
            samples.0.push(Sample {
                name,
                description,
                tags: tags.clone(),
                reading: Reading::Counter(value.get()),
            });
        });
        counter
    }

    /// Registers a function that reports its own numbers whenever they are asked for.
    pub fn observe(&self, source: impl Fn(&mut Samples) + Send + Sync + 'static) {
        self.0.lock().push(Arc::new(source));
    }

    pub(crate) fn collect(&self) -> Vec<Sample> {
        let sources = self.0.lock().clone();
        let mut samples = Samples::default();
        sources.iter().for_each(|source| source(&mut samples));
        samples.0.sort_by_key(|sample| sample.name);
        samples.0
    }
}

impl Counter {
    pub fn increment(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Samples {
    pub fn gauge(
        &mut self,
        name: &'static str,
        description: &'static str,
        tags: &[(&str, &str)],
        value: f64,
    ) {
        self.push(name, description, tags, Reading::Gauge(value));
    }

    pub(crate) fn push(
        &mut self,
        name: &'static str,
        description: &'static str,
        tags: &[(&str, &str)],
        reading: Reading,
    ) {
        self.0.push(Sample {
            name,
            description,
            tags: owned(tags),
            reading,
        });
    }
}

fn owned(tags: &[(&str, &str)]) -> Vec<(String, String)> {
    tags.iter()
        .map(|(key, value)| ((*key).to_owned(), (*value).to_owned()))
        .collect()
}
