//! The policies' meters.

use gmap_resilience::{PolicyKind, Registry};

use super::{Reading, Samples, Timer};

pub(crate) fn observe(registry: &Registry, samples: &mut Samples) {
    let snapshots = PolicyKind::all().flat_map(|kind| registry.snapshots(kind));
    for meter in snapshots.flat_map(|snapshot| snapshot.meters) {
        let reading = match meter.reading {
            gmap_resilience::Reading::Gauge(value) => Reading::Gauge(value),
            gmap_resilience::Reading::Counter(count) => Reading::Counter(count),
            gmap_resilience::Reading::Timer(calls) => Reading::Timer(Timer {
                count: calls.count,
                total: calls.total_time,
                max: calls.max_time,
                buckets: Vec::new(),
            }),
            _ => continue,
        };
        let tags: Vec<_> = meter
            .tags
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
            .collect();
        samples.push(meter.name, meter.description, &tags, reading);
    }
}
