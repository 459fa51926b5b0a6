//! A service's meters. They are read on demand, and feed the actuator, Prometheus and StatsD alike.
//!
//! Tag values must come from a bounded set: never from a request.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

type Source = Arc<dyn Fn(&mut Samples) + Send + Sync>;

/// A service's meters. A tag's values must come from a small set, and never from a request.
#[derive(Clone, Default)]
pub struct Meters(Arc<Mutex<Vec<Source>>>);

/// A count that only goes up. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct Counter(Arc<AtomicU64>);

/// What the sources say at one moment.
#[derive(Default)]
pub struct Samples(Vec<Sample>);

/// One series at one moment.
pub struct Sample {
    /// With dots, as Micrometer names meters.
    pub name: &'static str,
    /// What it measures.
    pub description: &'static str,
    /// Keys and values.
    pub tags: Vec<(String, String)>,
    /// Its value.
    pub reading: Reading,
}

/// A series' value.
pub enum Reading {
    /// A number that goes up and down.
    Gauge(f64),
    /// A count since the start.
    Counter(u64),
    /// Calls and their durations.
    Timer(Timer),
}

/// Calls and their durations since the start.
#[derive(Default)]
pub struct Timer {
    /// How many.
    pub count: u64,
    /// Their durations added up.
    pub total: Duration,
    /// The longest of late.
    pub max: Duration,
    /// Upper bounds in seconds, each with the count at or below it. May be empty.
    pub buckets: Vec<(f64, u64)>,
}

impl Meters {
    /// Registers a counter. Make each once, and keep it.
    pub fn counter(
        &self,
        name: &'static str,
        description: &'static str,
        tags: &[(&str, &str)],
    ) -> Counter {
        let counter = Counter::default();
        let tags = owned(tags);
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

    #[doc(hidden)]
    pub fn collect(&self) -> Vec<Sample> {
        let sources = self.0.lock().clone();
        let mut samples = Samples::default();
        for source in sources {
            source(&mut samples);
        }
        samples.0.sort_by_key(|sample| sample.name);
        samples.0
    }
}

impl Counter {
    /// Adds one.
    pub fn increment(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    /// The count so far.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Samples {
    /// Reports a number that goes up and down. Its name has dots, such as `orders.open`.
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
