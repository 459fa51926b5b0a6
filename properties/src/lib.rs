//! Reads configuration by Spring Boot's rules: YAML documents, profiles, placeholders, relaxed key
//! names and environment overrides.
//!
//! A [`Loader`] gathers [`Properties`]; a [`Binder`] reads typed values from them and remembers
//! what was asked for, so that it can name every key that had no effect.
//!
//! This crate is internal to GMAP. Only the items that `gmap-resilience` re-exports are stable.

#![warn(missing_docs)]

mod binder;
mod diagnostics;
mod flatten;
mod key;
mod loader;
mod member;
mod placeholder;
mod profiles;
mod properties;
mod reading;
mod section;
mod value;
mod yaml;

pub use binder::Binder;
pub use diagnostics::{ConfigError, Origin, Warning};
pub use flatten::flatten;
pub use key::{closest, same_name};
pub use loader::{Loader, retain_keys};
pub use properties::Properties;
pub use reading::{Found, Setting, Unread};
pub use section::Section;
pub use value::{MAX_DURATION, Property};
