//! The sliding window of results.

use std::collections::VecDeque;

use tokio::time::Instant;

/// One recorded call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Sample {
    pub(super) failed: bool,
    pub(super) slow: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) calls: u64,
    pub(super) failed: u64,
    pub(super) slow: u64,
    pub(super) slow_failed: u64,
}

impl Counts {
    fn add(&mut self, sample: Sample) {
        self.calls += 1;
        self.failed += u64::from(sample.failed);
        self.slow += u64::from(sample.slow);
        self.slow_failed += u64::from(sample.slow && sample.failed);
    }

    fn remove(&mut self, other: Self) {
        self.calls -= other.calls;
        self.failed -= other.failed;
        self.slow -= other.slow;
        self.slow_failed -= other.slow_failed;
    }
}

impl From<Sample> for Counts {
    fn from(sample: Sample) -> Self {
        let mut counts = Self::default();
        counts.add(sample);
        counts
    }
}

#[derive(Debug)]
pub(super) struct Window {
    held: Held,
    minimum: u64,
    pub(super) counts: Counts,
}

#[derive(Debug)]
enum Held {
    Calls {
        size: usize,
        samples: VecDeque<Sample>,
    },
    /// Only seconds in which a call finished have a bucket.
    Seconds {
        size: u64,
        epoch: Instant,
        buckets: VecDeque<(u64, Counts)>,
    },
}

impl Window {
    pub(super) fn of_calls(size: u32, minimum: u32) -> Self {
        let held = Held::Calls {
            size: size as usize,
            samples: VecDeque::with_capacity(size as usize),
        };
        Self {
            held,
            minimum: minimum.min(size).into(),
            counts: Counts::default(),
        }
    }

    pub(super) fn of_seconds(size: u32, minimum: u32, epoch: Instant) -> Self {
        let held = Held::Seconds {
            size: size.into(),
            epoch,
            buckets: VecDeque::with_capacity(size.min(600) as usize),
        };
        Self {
            held,
            minimum: minimum.into(),
            counts: Counts::default(),
        }
    }

    #[inline]
    pub(super) fn record(&mut self, sample: Sample, now: Instant) {
        // The usual case: one more good call leaves a window full of them as it is.
        let all_good =
            !sample.failed && !sample.slow && self.counts.failed == 0 && self.counts.slow == 0;
        if !(all_good
            && matches!(&self.held, Held::Calls { size, samples } if samples.len() == *size))
        {
            self.push(sample, now);
        }
    }

    fn push(&mut self, sample: Sample, now: Instant) {
        self.expire(now);
        self.counts.add(sample);
        match &mut self.held {
            Held::Calls { size, samples } => {
                if samples.len() == *size
                    && let Some(oldest) = samples.pop_front()
                {
                    self.counts.remove(oldest.into());
                }
                samples.push_back(sample);
            }
            Held::Seconds { epoch, buckets, .. } => {
                let second = (now - *epoch).as_secs();
                match buckets.back_mut() {
                    // A thread that read the clock earlier may get the lock later.
                    Some((latest, counts)) if *latest >= second => counts.add(sample),
                    _ => buckets.push_back((second, sample.into())),
                }
            }
        }
    }

    #[inline]
    pub(super) fn expire(&mut self, now: Instant) {
        let Held::Seconds {
            size,
            epoch,
            buckets,
        } = &mut self.held
        else {
            return;
        };
        let current = (now - *epoch).as_secs();
        while let Some((_, counts)) = buckets.pop_front_if(|(second, _)| *second + *size <= current)
        {
            self.counts.remove(counts);
        }
    }

    pub(super) fn has_minimum(&self) -> bool {
        self.counts.calls >= self.minimum
    }

    /// In `f32`, as Resilience4j computes it, so that the same calls reach the same threshold.
    pub(super) fn rate(&self, count: u64) -> Option<f32> {
        self.has_minimum()
            .then(|| count as f32 * 100.0 / self.counts.calls as f32)
    }
}
