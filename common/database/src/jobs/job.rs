//! What a job is, and how its run can end.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A job's payload. Queued payloads outlive releases: a field that is removed is ignored, and one
/// that is added needs `#[serde(default)]`.
pub trait Job: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Stored with each job, so it must not change.
    const NAME: &'static str;
    /// What becomes of a job that keeps failing.
    const DURABILITY: Durability;
}

/// What becomes of a job that keeps failing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// A few attempts, and then a dead letter that expires.
    Transient,
    /// Retried for ever.
    Journal,
}

/// How a run that did not fail has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The job is deleted.
    Done,
    /// Not now. It is no failure, and holds no worker meanwhile.
    RetryIn(Duration),
}

/// What a job's function returns. An error counts as one failed attempt.
pub type JobResult = anyhow::Result<Outcome>;
