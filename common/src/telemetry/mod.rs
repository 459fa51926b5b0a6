//! Logs, meters and traces.

mod calls;
pub(crate) mod logging;
mod meters;
mod output;
pub(crate) mod policies;
pub(crate) mod prometheus;
mod repeats;
pub(crate) mod statsd;
pub(crate) mod traces;

pub(crate) use calls::{CallSummary, Calls};
pub use meters::{Counter, Meters, Samples};
pub(crate) use meters::{Reading, Sample, Timer};
pub use output::Output;

/// The target of the spans that carry request ids. They stay on whatever the log levels are.
pub(crate) const SPANS: &str = "gmap::span";
