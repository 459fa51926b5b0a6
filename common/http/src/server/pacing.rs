//! Slows a flood of refusals down.
//!
//! A client that ignores `Retry-After` comes back as soon as it is refused, and answering it would
//! take the cores from the requests that were admitted. A refusal that waits costs nothing.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// So up to 1,000 refusals a second go out at once.
const INTERVAL: Duration = Duration::from_millis(1);
/// The turns that can be saved up for a burst.
const CREDIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(4);

pub(super) struct Pacer {
    /// The last turn that was given out, plus the credit.
    booked_until: Mutex<Instant>,
}

impl Pacer {
    pub(super) fn new() -> Self {
        Self {
            booked_until: Mutex::new(Instant::now()),
        }
    }

    /// How long the next refusal must wait.
    pub(super) fn next_wait(&self) -> Duration {
        let mut booked_until = self.booked_until.lock();
        let now = Instant::now();
        *booked_until = (*booked_until + INTERVAL).clamp(now, now + CREDIT + LONGEST_WAIT);
        *booked_until - (now + CREDIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_flood_waits_and_only_while_it_lasts() {
        let pacer = Pacer::new();
        let last_of = |count| (0..count).map(|_| pacer.next_wait()).max();
        assert_eq!(last_of(250), Some(Duration::ZERO));
        assert_eq!(last_of(100), Some(Duration::from_millis(100)));
        assert_eq!(last_of(100_000), Some(LONGEST_WAIT));
        tokio::time::advance(LONGEST_WAIT + CREDIT).await;
        assert_eq!(last_of(250), Some(Duration::ZERO));
    }
}
