//! A service that is listening: its readiness and its shutdown.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::task::Poll;
use std::time::Duration;

use anyhow::bail;
use gmap_core::Core;
use gmap_core::telemetry::{logging, traces};
use tokio::signal::unix::{SignalKind, signal};

#[cfg(feature = "postgres")]
use crate::storage::Storage;

/// Docker kills a container 10s after asking it to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(8);

/// A service that is listening. If it has a database, it is ready once that is migrated.
pub struct Running {
    /// Where it listens.
    pub address: SocketAddr,
    /// Where its actuator listens, if `management.server.port` is set.
    pub management_address: Option<SocketAddr>,
    pub(crate) shutdown_delay: Duration,
    /// The prefix of every route.
    pub context_path: String,
    pub(crate) core: Core,
    #[cfg(feature = "postgres")]
    pub(crate) storage: Option<Storage>,
}

impl Running {
    pub(crate) fn get_ready(&self) {
        #[cfg(feature = "postgres")]
        if let Some(storage) = self.storage.clone() {
            let core = self.core.clone();
            return self.core.tasks.spawn_now("start-up", move || {
                let storage = storage.clone();
                let core = core.clone();
                async move { storage.migrate().await.map(|()| set_ready(&core)) }
            });
        }
        set_ready(&self.core);
    }

    /// Lets running requests and jobs finish. It is an error if a background task kept dying.
    pub async fn shut_down(self) -> anyhow::Result<()> {
        tracing::info!("shutting down");
        let lifecycle = self.core.lifecycle();
        // A load balancer goes on sending requests until it has noticed.
        lifecycle.drain();
        tokio::time::sleep(self.shutdown_delay).await;
        lifecycle.stop();
        for retry in self.core.config.policies().retries() {
            retry.stop_retrying();
        }
        if tokio::time::timeout(SHUTDOWN_GRACE, lifecycle.until_stopped())
            .await
            .is_err()
        {
            tracing::warn!("some work did not finish in time and is abandoned");
        }
        #[cfg(feature = "postgres")]
        if let Some(storage) = &self.storage {
            storage.database.close().await;
        }
        match lifecycle.failure() {
            Some(failure) => bail!("{failure}"),
            None => Ok(()),
        }
    }
}

fn set_ready(core: &Core) {
    tracing::info!("{} is ready", core.name);
    core.lifecycle().set_ready();
}

/// Serves until a signal comes or `stop` ends. Exits 2 if it cannot start, and 1 if it fails later.
pub(crate) fn run(
    name: &str,
    start: impl Future<Output = anyhow::Result<Running>>,
    stop: impl Future<Output = ()>,
) -> ExitCode {
    logging::log_panics();
    let (code, error) = match serve(start, stop) {
        Ok(Ok(())) => (0, None),
        Ok(Err(error)) => (1, Some(error)),
        Err(error) => (2, Some(error)),
    };
    traces::flush();
    logging::finish(error.map(|error| format!("{name}: {error:#}")));
    ExitCode::from(code)
}

/// The outer error is from the start, and the inner one from later.
fn serve(
    start: impl Future<Output = anyhow::Result<Running>>,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<anyhow::Result<()>> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        let mut signal = std::pin::pin!(shutdown_signal());
        // A service's own start may wait for something that never comes.
        let running = tokio::select! {
            running = start => running?,
            () = &mut signal => return Ok(Ok(())),
        };
        tokio::select! {
            () = signal => {}
            () = stop => {}
            () = running.core.lifecycle().until_failed() => {}
        }
        Ok(running.shut_down().await)
    });
    // A name lookup blocks a thread for as long as the resolver likes.
    runtime.shutdown_background();
    result
}

/// Ends at SIGTERM or Ctrl-C. It listens from when it is called, not from when it is first awaited.
pub fn shutdown_signal() -> impl Future<Output = ()> {
    let kinds = [SignalKind::terminate(), SignalKind::interrupt()];
    let mut signals: Vec<_> = kinds.into_iter().flat_map(signal).collect();
    std::future::poll_fn(move |context| {
        let has_come = signals
            .iter_mut()
            .any(|signal| signal.poll_recv(context).is_ready());
        if has_come {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
}
