//! The meters in Prometheus's text format, named as Micrometer would name them.

use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType, Summary,
};

use super::{Reading, Sample, Timer};

/// Every series gets the label `application`, by which Resilience4j's dashboards select.
pub fn render(samples: &[Sample], application: &str) -> prometheus::Result<String> {
    let mut families = Vec::new();
    for series in samples.chunk_by(|a, b| a.name == b.name) {
        let Some(first) = series.first() else {
            continue;
        };
        let mut family = |suffix: &str, kind, fill: &dyn Fn(&Reading, &mut Metric)| {
            let metric = |sample: &Sample| {
                let mut metric = Metric::from_label(labels(sample, application));
                fill(&sample.reading, &mut metric);
                metric
            };
            let mut family = MetricFamily::default();
            family.set_name(format!("{}{suffix}", legal(first.name)));
            family.set_help(first.description.to_owned());
            family.set_field_type(kind);
            family.set_metric(series.iter().map(metric).collect());
            families.push(family);
        };
        match &first.reading {
            Reading::Gauge(_) => family("", MetricType::GAUGE, &fill_gauge),
            Reading::Counter(_) => family("_total", MetricType::COUNTER, &fill_totals),
            Reading::Timer(timer) => {
                let kind = if timer.buckets.is_empty() {
                    MetricType::SUMMARY
                } else {
                    MetricType::HISTOGRAM
                };
                family("_seconds", kind, &fill_totals);
                family("_seconds_max", MetricType::GAUGE, &fill_gauge);
            }
        }
    }
    prometheus::TextEncoder::new().encode_to_string(&families)
}

fn fill_gauge(reading: &Reading, metric: &mut Metric) {
    let mut gauge = Gauge::default();
    gauge.set_value(match reading {
        Reading::Gauge(value) => *value,
        Reading::Counter(count) => *count as f64,
        Reading::Timer(timer) => timer.max.as_secs_f64(),
    });
    metric.set_gauge(gauge);
}

fn fill_totals(reading: &Reading, metric: &mut Metric) {
    match reading {
        Reading::Gauge(_) => {}
        Reading::Counter(count) => {
            let mut counter = Counter::default();
            counter.set_value(*count as f64);
            metric.set_counter(counter);
        }
        Reading::Timer(timer) if timer.buckets.is_empty() => {
            let mut summary = Summary::default();
            summary.set_sample_count(timer.count);
            summary.set_sample_sum(timer.total.as_secs_f64());
            metric.set_summary(summary);
        }
        Reading::Timer(timer) => metric.set_histogram(histogram(timer)),
    }
}

fn histogram(timer: &Timer) -> Histogram {
    let bucket = |(bound, count): &(f64, u64)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(*bound);
        bucket.set_cumulative_count(*count);
        bucket
    };
    let mut histogram = Histogram::default();
    histogram.set_sample_count(timer.count);
    histogram.set_sample_sum(timer.total.as_secs_f64());
    histogram.set_bucket(timer.buckets.iter().map(bucket).collect());
    histogram
}

fn labels(sample: &Sample, application: &str) -> Vec<LabelPair> {
    let mut tags = std::collections::BTreeMap::from([("application".to_owned(), application)]);
    tags.extend(
        sample
            .tags
            .iter()
            .map(|(key, value)| (legal(key), value.as_str())),
    );
    let pair = |(name, value): (String, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name);
        pair.set_value(value.to_owned());
        pair
    };
    tags.into_iter().map(pair).collect()
}

fn legal(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        name
    } else {
        format!("m_{name}")
    }
}
