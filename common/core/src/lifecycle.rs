//! Whether a service is starting, ready or stopping.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::{ApiError, ApiResult};

/// Where a service is in its life. Clones share it.
#[derive(Clone, Default)]
pub struct Lifecycle {
    // Each token stands for something that happens once, and is cancelled when it has.
    ready: CancellationToken,
    draining: Arc<AtomicBool>,
    stopping: CancellationToken,
    failed: CancellationToken,
    failure: Arc<OnceLock<String>>,
    tracker: TaskTracker,
}

impl Lifecycle {
    /// For when the database, if there is one, has been reached and migrated.
    pub fn set_ready(&self) {
        self.ready.cancel();
    }

    /// It stays true while the service is stopping.
    pub fn is_ready(&self) -> bool {
        self.ready.is_cancelled()
    }

    /// Ends once the service is ready.
    pub fn until_ready(&self) -> impl Future<Output = ()> + use<> {
        self.ready.clone().cancelled_owned()
    }

    /// 503 until the service is ready.
    pub fn require_ready(&self) -> ApiResult<()> {
        if self.is_ready() {
            return Ok(());
        }
        let detail = "the service is waiting for its database";
        Err(ApiError::unavailable(
            "starting",
            detail,
            Duration::from_secs(1),
        ))
    }

    /// Asks for no more traffic, but still serves what comes.
    pub fn drain(&self) {
        self.draining.store(true, Relaxed);
    }

    /// It stays true while the service is stopping.
    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    /// Tells all work to stop.
    pub fn stop(&self) {
        self.drain();
        self.stopping.cancel();
        self.tracker.close();
    }

    /// Whether the shutdown has begun.
    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    /// A token that is cancelled at shutdown. Cancelling it affects no other.
    pub fn stopping(&self) -> CancellationToken {
        self.stopping.child_token()
    }

    /// Spawns work that the shutdown waits for.
    pub fn track(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(work);
    }

    /// After [`stop`](Self::stop), it ends once all tracked work has.
    pub async fn until_stopped(&self) {
        self.tracker.wait().await;
    }

    /// Has the process shut down and exit with an error.
    pub(crate) fn fail(&self, cause: String) {
        tracing::error!("{cause}; the process exits");
        let _ = self.failure.set(cause);
        self.failed.cancel();
    }

    /// Why the process is to exit with an error, if it is.
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    /// Ends once there is a [`failure`](Self::failure).
    pub async fn until_failed(&self) {
        self.failed.cancelled().await;
    }
}
