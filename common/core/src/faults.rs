//! Fault switches: latency, errors or a hang, put on a named target until they expire.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

/// What is done to each call.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fault {
    /// An added delay.
    pub latency: Duration,
    /// The share of calls that fail, from 0 to 1.
    pub error_rate: f64,
    /// Whether calls wait until the fault ends.
    pub hang: bool,
    /// When it ends.
    pub until: Instant,
}

/// The call is to fail.
#[derive(Debug, thiserror::Error)]
#[error("a fault switch failed the call")]
pub struct Injected;

/// One place where a fault can be put.
#[derive(Debug, Clone)]
pub struct Switch(watch::Sender<Option<Fault>>);

/// Every switch of a service, by target.
#[derive(Debug, Clone, Default)]
pub struct Faults(Arc<Mutex<BTreeMap<String, Switch>>>);

impl Faults {
    /// The switch of this name, made now if there is none.
    pub fn switch(&self, target: &str) -> Switch {
        self.0
            .lock()
            .entry(target.to_owned())
            .or_insert_with(|| Switch(watch::Sender::new(None)))
            .clone()
    }

    /// Every switch, by its name.
    pub fn all(&self) -> BTreeMap<String, Switch> {
        self.0.lock().clone()
    }
}

impl Switch {
    /// Puts a fault on, or with `None` takes it off.
    pub fn set(&self, fault: Option<Fault>) {
        self.0.send_replace(fault);
    }

    /// The fault, unless it has expired.
    pub fn active(&self) -> Option<Fault> {
        self.0.borrow().filter(|fault| fault.until > Instant::now())
    }

    /// Does to one call what the fault says. Its delay ends early if the fault does.
    pub async fn apply(&self) -> Result<(), Injected> {
        let Some(fault) = self.active() else {
            return Ok(());
        };
        if fault.hang || !fault.latency.is_zero() {
            let end = if fault.hang {
                fault.until
            } else {
                fault.until.min(Instant::now() + fault.latency)
            };
            let mut changes = self.0.subscribe();
            let _ = tokio::time::timeout_at(end, changes.wait_for(|now| *now != Some(fault))).await;
        }
        if fastrand::f64() < fault.error_rate {
            Err(Injected)
        } else {
            Ok(())
        }
    }
}
