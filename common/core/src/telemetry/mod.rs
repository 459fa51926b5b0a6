//! Logs, meters and traces.

mod buckets;
mod calls;
pub mod logging;
mod meters;
mod output;
pub(crate) mod policies;
pub mod prometheus;
mod repeats;
pub(crate) mod statsd;
pub mod traces;

pub use calls::{CallSummary, Calls, Timing};
pub use meters::{Counter, Meters, Reading, Sample, Samples, Timer};
pub use output::Output;
pub use traces::SPANS;
