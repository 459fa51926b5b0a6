//! Sends the policies' meters to the `metrics` facade.

use std::time::Duration;

use metrics::{Label, counter, describe_counter, describe_gauge, gauge};

use crate::{Meter, PolicyKind, Reading, Registry};

const INTERVAL: Duration = Duration::from_secs(1);

impl Registry {
    /// Sends every policy's meters to the installed `metrics` recorder: now, and then each second
    /// until the program ends. They have the names that Resilience4j's meters have in Prometheus,
    /// such as `resilience4j_retry_calls_total`, so its dashboards work.
    pub fn export_metrics(&self) {
        self.export_once();
        let registry = self.clone();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(INTERVAL);
                registry.export_once();
            }
        });
    }

    fn export_once(&self) {
        for snapshot in PolicyKind::all().flat_map(|kind| self.snapshots(kind)) {
            snapshot.meters.into_iter().for_each(export);
        }
    }
}

fn export(meter: Meter) {
    let labels: Vec<_> = meter.tags.iter().map(Label::from).collect();
    let name = |suffix: &str| meter.name.replace('.', "_") + suffix;
    let set_gauge = |suffix, value: f64| {
        describe_gauge!(name(suffix), meter.description);
        gauge!(name(suffix), labels.clone()).set(value);
    };
    let set_counter = |suffix, count| {
        describe_counter!(name(suffix), meter.description);
        counter!(name(suffix), labels.clone()).absolute(count);
    };
    match meter.reading {
        Reading::Gauge(value) => set_gauge("", value),
        Reading::Counter(count) => set_counter("_total", count),
        Reading::Timer(calls) => {
            set_counter("_seconds_count", calls.count);
            // The facade's counters hold only whole numbers.
            set_gauge("_seconds_sum", calls.total_time.as_secs_f64());
            set_gauge("_seconds_max", calls.max_time.as_secs_f64());
        }
    }
}
