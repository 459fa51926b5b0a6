//! Request counts in fixed windows, for a bounded number of keys.

use std::hash::{BuildHasher, Hash, RandomState};
use std::time::Duration;

use lru::LruCache;
use tokio::time::Instant;

use super::settings::{Limits, Tier};

/// Past this, the key that has been quiet the longest is forgotten. A busy key never is.
const MAX_KEYS: usize = 20_000;

pub(super) struct Windows {
    /// By a keyed hash, so that a long key takes no more room than a short one.
    keys: LruCache<u64, Vec<Window>>,
    hasher: RandomState,
}

/// It begins with a key's first request, so that keys do not all start afresh at one moment.
struct Window {
    period: Duration,
    ends: Instant,
    count: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Within,
    OverSoft { tier: Tier, is_first: bool },
    Refused { tier: Tier, wait: Duration },
}

impl Default for Windows {
    fn default() -> Self {
        Self {
            keys: LruCache::unbounded(),
            hasher: RandomState::new(),
        }
    }
}

impl Windows {
    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }

    /// A refused request is not counted, so waiting as long as `Refused` says is enough.
    pub(super) fn count(
        &mut self,
        key: &(impl Hash + ?Sized),
        limits: &Limits,
        now: Instant,
    ) -> Verdict {
        let key = self.hasher.hash_one(key);
        if self.keys.len() >= MAX_KEYS && !self.keys.contains(&key) {
            self.keys.pop_lru();
        }
        let windows = self.keys.get_or_insert_mut(key, Vec::new);
        windows.retain(|window| window.ends > now);
        let of = |windows: &[Window], tier: &Tier| {
            windows
                .iter()
                .find(|w| w.period == tier.period)
                .map(|w| (w.count, w.ends))
        };

        let full = limits.hard.iter().filter_map(|tier| {
            of(windows, tier)
                .filter(|(count, _)| *count >= tier.limit)
                .map(|(_, ends)| (tier, ends))
        });
        if let Some((tier, ends)) = full.max_by_key(|(_, ends)| *ends) {
            return Verdict::Refused {
                tier: *tier,
                wait: ends - now,
            };
        }
        for tier in limits.hard.iter().chain(&limits.soft) {
            if of(windows, tier).is_none() {
                windows.reserve_exact(1);
                windows.push(Window {
                    period: tier.period,
                    ends: now + tier.period,
                    count: 0,
                });
            }
        }
        windows
            .iter_mut()
            .for_each(|window| window.count = window.count.saturating_add(1));
        let over = limits.soft.iter().filter_map(|tier| {
            Some((
                *tier,
                of(windows, tier)?
                    .0
                    .checked_sub(tier.limit)?
                    .checked_sub(1)?,
            ))
        });
        over.min_by_key(|(_, by)| *by)
            .map_or(Verdict::Within, |(tier, by)| Verdict::OverSoft {
                tier,
                is_first: by == 0,
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Property;

    fn tier(text: &str) -> Tier {
        Tier::parse(text).unwrap()
    }

    #[test]
    fn every_tier_holds_at_once_and_the_wait_is_that_of_the_longest_full_one() {
        let limits = Limits {
            hard: vec![tier("2/s"), tier("4/m")],
            soft: vec![tier("3/m")],
        };
        let (mut windows, start) = (Windows::default(), Instant::now());
        let mut at = |millis| windows.count("acme", &limits, start + Duration::from_millis(millis));
        let refused = |text, millis| Verdict::Refused {
            tier: tier(text),
            wait: Duration::from_millis(millis),
        };

        assert_eq!(
            [at(0), at(100), at(400)],
            [Verdict::Within, Verdict::Within, refused("2/s", 600)]
        );
        assert_eq!(
            [at(1000), at(1100)],
            [
                Verdict::Within,
                Verdict::OverSoft {
                    tier: tier("3/m"),
                    is_first: true
                }
            ]
        );
        assert_eq!(
            [at(1200), at(60_000)],
            [refused("4/m", 58_800), Verdict::Within]
        );
    }

    #[test]
    fn a_million_keys_stay_within_the_bound_and_do_not_free_a_busy_one() {
        let limits = Limits {
            hard: vec![tier("1/d")],
            soft: Vec::new(),
        };
        let (mut windows, now) = (Windows::default(), Instant::now());
        windows.count("busy", &limits, now);
        for key in 0..1_000_000 {
            windows.count(&key, &limits, now);
            if key % 10_000 == 0 {
                assert!(matches!(
                    windows.count("busy", &limits, now),
                    Verdict::Refused { .. }
                ));
            }
        }
        assert_eq!(windows.len(), MAX_KEYS);
    }
}
