//! The `resilience4j` part of a Spring configuration, read as Resilience4j reads it.

mod advice;
mod clients;
mod effective;
mod entry;
mod exceptions;
mod findings;
mod inspect;
mod instance;
mod keys;
mod merge;
mod module;
mod opening;
mod report;
mod review;
mod strays;
mod summary;
mod value;

pub use clients::ClientTimeout;
pub use effective::Settings;
pub use findings::{Finding, Usage};
pub use inspect::{
    class_mappings, client_timeout, instance_names, like_resilience4j, members, values,
};
pub use instance::Monitoring;
pub use keys::PolicyKind;
pub use review::Review;
