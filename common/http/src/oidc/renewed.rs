//! A value from the provider that a background task keeps fresh. The last good one outlives an outage.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use gmap_core::Core;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

const RETRY_AFTER: Duration = Duration::from_secs(2);
/// However often requests ask for it, an early fetch happens only once in this time.
const EARLY_AT_MOST_EVERY: Duration = Duration::from_secs(10);
/// How long a request waits for a fetch.
const PATIENCE: Duration = Duration::from_secs(1);

/// A value, and when to fetch it again.
pub(super) type Fetched<T> = Result<(T, Duration), String>;

pub(super) struct Renewed<T>(watch::Sender<State<T>>);

struct State<T> {
    value: Option<Arc<T>>,
    is_fetching: bool,
    has_failed: bool,
    last_early: Option<Instant>,
}

impl<T: Send + Sync + 'static> Renewed<T> {
    /// `task` is the name in meters and logs.
    pub(super) fn start<S: Send + Sync + 'static>(
        core: &Core,
        task: &'static str,
        source: S,
        fetch: fn(&S) -> BoxFuture<'_, Fetched<T>>,
    ) -> Self {
        let state = watch::Sender::new(State {
            value: None,
            is_fetching: true,
            has_failed: false,
            last_early: None,
        });
        let (shared, source) = (state.clone(), Arc::new(source));
        core.tasks.spawn(task, move || {
            let (renewed, source) = (Self(shared.clone()), Arc::clone(&source));
            async move {
                loop {
                    let pause = renewed.store(task, fetch(&source).await);
                    renewed.wait_until(pause, |state| state.is_fetching).await;
                    renewed.0.send_modify(|state| state.is_fetching = true);
                }
            }
        });
        Self(state)
    }

    pub(super) fn current(&self) -> Option<Arc<T>> {
        self.0.borrow().value.clone()
    }

    /// The value after any fetch that is under way. Nobody waits for a provider that is failing.
    pub(super) async fn awaited(&self) -> Option<Arc<T>> {
        self.wait_until(PATIENCE, |state| !state.is_fetching || state.has_failed)
            .await;
        self.current()
    }

    /// Has it fetched now, unless that was asked for a moment ago.
    pub(super) fn hasten(&self) {
        self.0.send_if_modified(|state| {
            let is_too_soon = state
                .last_early
                .is_some_and(|last| last.elapsed() < EARLY_AT_MOST_EVERY);
            let may_fetch = !is_too_soon && !state.is_fetching;
            if may_fetch {
                state.last_early = Some(Instant::now());
                state.is_fetching = true;
            }
            may_fetch
        });
    }

    /// Gives the pause before the next fetch.
    fn store(&self, task: &str, fetched: Fetched<T>) -> Duration {
        let (value, pause) = match fetched {
            Ok((value, pause)) => (Some(Arc::new(value)), pause),
            Err(cause) => {
                tracing::warn!("{task}: {cause}");
                (None, RETRY_AFTER)
            }
        };
        self.0.send_modify(|state| {
            state.is_fetching = false;
            state.has_failed = value.is_none();
            state.value = value.or(state.value.take());
        });
        pause
    }

    async fn wait_until(&self, limit: Duration, holds: fn(&State<T>) -> bool) {
        let _ = timeout(limit, self.0.subscribe().wait_for(holds)).await;
    }
}
