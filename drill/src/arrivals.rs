//! When requests are due.

use fastrand::Rng;

/// The spacing of requests, counted in average intervals so that it carries over a change of rate.
#[derive(Debug, Clone)]
pub struct Arrivals {
    /// Of the next request, since the phase began.
    position: f64,
    random: Option<Rng>,
}

impl Arrivals {
    /// At equal intervals. The first is due after `offset` of one.
    pub fn even(offset: f64) -> Self {
        Self {
            position: offset,
            random: None,
        }
    }

    /// A Poisson process.
    pub fn random(seed: u64) -> Self {
        let mut arrivals = Self {
            position: 0.0,
            random: Some(Rng::with_seed(seed)),
        };
        arrivals.advance();
        arrivals
    }

    /// The seconds from the phase's start to the next request.
    pub(crate) fn next_at(&self, rate: f64) -> f64 {
        self.position / rate
    }

    pub(crate) fn advance(&mut self) {
        self.position += self
            .random
            .as_mut()
            .map_or(1.0, |random| -(1.0 - random.f64()).ln());
    }

    pub(crate) fn end_phase(&mut self, seconds: f64, rate: f64) {
        self.position = (self.position - seconds * rate).max(0.0);
    }
}
