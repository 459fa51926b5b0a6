//! A count of things in progress that cannot leak: each is a guard.

use std::sync::atomic::{AtomicUsize, Ordering};

/// A count of things in progress.
#[derive(Debug, Default)]
pub struct InFlight(AtomicUsize);

/// One of them, until it is dropped.
pub struct Entered<'c>(&'c InFlight);

impl InFlight {
    /// A count of 0.
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Counts one more.
    pub fn enter(&self) -> Entered<'_> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Entered(self)
    }

    /// Enters unless `limit` are already in; a limit of 0 is none.
    pub fn try_enter(&self, limit: usize) -> Option<Entered<'_>> {
        let admit = |count| (limit == 0 || count < limit).then_some(count + 1);
        self.0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, admit)
            .ok()
            .map(|_| Entered(self))
    }

    /// How many are in progress.
    pub fn count(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}
