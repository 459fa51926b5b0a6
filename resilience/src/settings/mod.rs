//! The `resilience4j` part of a Spring configuration, read as Resilience4j reads it.

mod advice;
mod effective;
mod entry;
mod exceptions;
mod instance;
mod keys;
mod merge;
mod module;
mod report;
mod strays;
mod value;

pub use effective::Settings;
pub use instance::Monitoring;
pub use keys::PolicyKind;
