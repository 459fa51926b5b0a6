//! Runs an outage under load, and judges what happened. It knows no bids.
//!
//! A [`Scenario`] says what breaks and what must hold. The [`engine`] sends its load, to a real
//! service ([`live`]) or to a model of one ([`simulate`]), and fills a [`Record`]. From that comes
//! an [`Outcome`], which [`output`] shows.
//!
//! This crate is internal to GMAP.

mod arrivals;
pub mod engine;
pub mod figures;
mod findings;
pub mod live;
mod model;
mod outcome;
pub mod output;
pub mod record;
mod recovery;
mod scenario;
pub mod simulate;
pub mod tune;
pub mod verdict;

pub use arrivals::Arrivals;
pub use outcome::{Outcome, Setting};
pub use record::Record;
pub use scenario::{Library, Rate, Scenario, Slo, TEMPLATE, schema};
