//! A count of things in progress that cannot leak: each is a guard.

use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Debug, Default)]
pub(crate) struct InFlight(AtomicUsize);

pub(crate) struct Entered<'c>(&'c InFlight);

impl InFlight {
    pub(crate) const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    pub(crate) fn enter(&self) -> Entered<'_> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Entered(self)
    }

    /// Enters unless `limit` are already in; a limit of 0 is none.
    pub(crate) fn try_enter(&self, limit: usize) -> Option<Entered<'_>> {
        let admit = |count| (limit == 0 || count < limit).then_some(count + 1);
        self.0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, admit)
            .ok()
            .map(|_| Entered(self))
    }

    pub(crate) fn count(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}
