//! What can be done to one part of a stack.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Action {
    Start,
    Stop,
    Kill,
    /// Connections still open, but nothing answers.
    Freeze,
    Thaw,
}
