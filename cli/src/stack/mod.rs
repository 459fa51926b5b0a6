//! Postgres and the services as local processes.

mod action;
mod control;
mod process;
mod supervisor;
mod up;

pub(crate) use action::Action;
pub(crate) use control::{PartArguments, ask};
pub(crate) use process::{Launch, Output};
pub(crate) use supervisor::{POSTGRES, Stack};
pub(crate) use up::{UpArguments, up};
