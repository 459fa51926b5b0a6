//! The fault proxy without a scenario, for a drill that has a schedule of its own.

use anyhow::Result;

use super::proxy::Proxy;
use super::variables::Variables;
use crate::scenario::{Breakage, Dependency, Fault};

/// The way to a port on loopback.
pub struct Link(Proxy);

impl Link {
    pub fn to(port: u16) -> Result<Self> {
        let dependency = Dependency {
            proxy: Some(format!("tcp://127.0.0.1:{port}")),
            ..Dependency::default()
        };
        Proxy::start(&dependency, &Variables::default(), 1, 0).map(Self)
    }

    /// Where to connect in place of the real port.
    pub fn port(&self) -> u16 {
        self.0.address.port()
    }

    /// Closes its connections, and refuses new ones.
    pub async fn cut(&mut self) -> Result<()> {
        self.0
            .begin_phase(0, Some(&Fault::Broken(Breakage::Down)))
            .await
    }

    /// A connection that is used from now on stays open, and never answers again.
    pub async fn silence(&mut self) -> Result<()> {
        self.0
            .begin_phase(0, Some(&Fault::Broken(Breakage::Hang)))
            .await
    }

    pub async fn repair(&mut self) -> Result<()> {
        self.0.begin_phase(0, None).await
    }
}
