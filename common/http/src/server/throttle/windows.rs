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

        if let Some(refusal) = refusal(windows, &limits.hard, now) {
            return refusal;
        }
        for tier in limits.hard.iter().chain(&limits.soft) {
            if window_of(windows, tier).is_none() {
                windows.reserve_exact(1);
                windows.push(Window {
                    period: tier.period,
                    ends: now + tier.period,
                    count: 0,
                });
            }
        }
        for window in windows.iter_mut() {
            window.count = window.count.saturating_add(1);
        }
        excess(windows, &limits.soft).unwrap_or(Verdict::Within)
    }

    pub(super) fn refund(&mut self, key: &(impl Hash + ?Sized)) {
        let windows = self.keys.peek_mut(&self.hasher.hash_one(key));
        for window in windows.into_iter().flatten() {
            window.count = window.count.saturating_sub(1);
        }
    }
}

fn window_of<'w>(windows: &'w [Window], tier: &Tier) -> Option<&'w Window> {
    windows.iter().find(|window| window.period == tier.period)
}

/// Of the tiers that are full, it names the one that stays so the longest.
fn refusal(windows: &[Window], tiers: &[Tier], now: Instant) -> Option<Verdict> {
    let used = tiers
        .iter()
        .filter_map(|tier| Some((*tier, window_of(windows, tier)?)));
    let full = used.filter(|(tier, window)| window.count >= tier.limit);
    let (tier, window) = full.max_by_key(|(_, window)| window.ends)?;
    Some(Verdict::Refused {
        tier,
        wait: window.ends - now,
    })
}

/// Of the tiers that are exceeded, it names the one that was so last.
fn excess(windows: &[Window], tiers: &[Tier]) -> Option<Verdict> {
    let used = tiers
        .iter()
        .filter_map(|tier| Some((*tier, window_of(windows, tier)?)));
    let exceeded = used.filter(|(tier, window)| window.count > tier.limit);
    let (tier, window) = exceeded.min_by_key(|(tier, window)| window.count - tier.limit)?;
    Some(Verdict::OverSoft {
        tier,
        is_first: window.count - tier.limit == 1,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use gmap_core::config::Property;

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
