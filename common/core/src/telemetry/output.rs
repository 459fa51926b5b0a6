//! Standard output that never makes its writer wait, as when a pager or a log shipper stalls.

use std::io::Write;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

const MAX_QUEUED_LINES: usize = 8192;
const FINISH_TIMEOUT: Duration = Duration::from_millis(500);

/// A bounded queue of lines for standard output. Lines that do not fit are dropped and counted.
#[derive(Clone)]
pub struct Output {
    queue: NonBlocking,
    guard: Arc<Mutex<Option<WorkerGuard>>>,
}

impl Output {
    /// Starts the thread that writes the lines.
    pub fn start() -> Self {
        let builder = NonBlockingBuilder::default()
            .buffered_lines_limit(MAX_QUEUED_LINES)
            .lossy(true);
        let (queue, guard) = builder.finish(std::io::stdout());
        Self {
            queue,
            guard: Arc::new(Mutex::new(Some(guard))),
        }
    }

    /// Queues `text` and a line break.
    pub fn line(&self, text: &str) {
        let _ = self.writer().write_all(format!("{text}\n").as_bytes());
    }

    /// How many lines did not fit so far.
    pub fn dropped(&self) -> u64 {
        self.queue.error_counter().dropped_lines() as u64
    }

    /// Gives the queued lines a moment to get out, before the process ends.
    pub fn finish(&self) {
        let guard = self.guard.lock().take();
        briefly(move || drop(guard));
    }

    pub(super) fn writer(&self) -> NonBlocking {
        self.queue.clone()
    }
}

/// Waits only a moment for `write`, which blocks if nobody reads.
pub(super) fn briefly(write: impl FnOnce() + Send + 'static) {
    let (done, is_done) = mpsc::channel();
    std::thread::spawn(move || {
        write();
        done.send(())
    });
    let _ = is_done.recv_timeout(FINISH_TIMEOUT);
}
