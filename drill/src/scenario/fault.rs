//! What goes wrong with a dependency in one phase.

use std::fmt;
use std::str::FromStr;

use gmap_properties::{closest, same_name};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::values::{Share, Time, short_or_long};

/// A fault that no call gets through.
#[derive(Debug, Clone, Copy, PartialEq, Eq, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Breakage {
    /// Connections are refused, and open ones are closed.
    Down,
    /// A call is accepted and never answered, not even after the phase.
    Hang,
    /// The connection is reset after the request.
    Reset,
    /// The headers and half the body come, and then nothing.
    Stall,
    /// The call is carried out, and the connection closes in place of the reply.
    DropReply,
}

const BREAKAGES: [(Breakage, &str); 5] = [
    (Breakage::Down, "down"),
    (Breakage::Hang, "hang"),
    (Breakage::Reset, "reset"),
    (Breakage::Stall, "stall"),
    (Breakage::DropReply, "dropReply"),
];

/// A fault with numbers or commands.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Details {
    /// This much more latency.
    pub(crate) slow: Option<Time>,
    /// This share of calls is answered with `status`.
    pub(crate) errors: Option<Share>,
    /// 500 unless set.
    pub(crate) status: Option<u16>,
    /// Sent with those errors as `Retry-After`.
    pub(crate) retry_after: Option<Time>,
    /// A shell command, run as the phase begins.
    pub(crate) run: Option<String>,
    /// A shell command, run as the phase ends, and after Ctrl-C.
    pub(crate) undo: Option<String>,
}

#[derive(Debug, Clone, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Fault {
    Broken(Breakage),
    Degraded(Details),
}

impl Fault {
    pub(crate) fn breakage(&self) -> Option<Breakage> {
        match self {
            Self::Broken(breakage) => Some(*breakage),
            Self::Degraded(_) => None,
        }
    }

    pub(crate) fn details(&self) -> Option<&Details> {
        match self {
            Self::Broken(_) => None,
            Self::Degraded(details) => Some(details),
        }
    }

    /// Whether every call fails. A command is taken to stop the dependency.
    pub(crate) fn is_total(&self) -> bool {
        self.details()
            .is_none_or(|details| details.run.is_some() || details.error_share() >= 1.0)
    }
}

impl Details {
    pub(crate) fn error_share(&self) -> f64 {
        self.errors.unwrap_or_default().fraction()
    }

    pub(crate) fn error_status(&self) -> u16 {
        self.status.unwrap_or(500)
    }
}

impl From<Details> for Fault {
    fn from(details: Details) -> Self {
        Self::Degraded(details)
    }
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((breakage, _)) = BREAKAGES.iter().find(|(_, name)| same_name(name, text)) {
            return Ok(Self::Broken(*breakage));
        }
        let names = BREAKAGES.map(|(_, name)| name);
        Err(match closest(text, names) {
            Some(name) => format!("there is no fault `{text}`; did you mean `{name}`?"),
            None => format!(
                "expected {}, or a map such as {{ slow: 2s }} or {{ errors: 30% }}; found `{text}`",
                names.join(", ")
            ),
        })
    }
}

impl<'de> Deserialize<'de> for Fault {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        short_or_long::<_, _, Details>(deserializer)
    }
}

/// What follows the dependency's name in a sentence. A command is not quoted: it may hold secrets.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = match self {
            Self::Broken(Breakage::Down) => return f.write_str("is down"),
            Self::Broken(Breakage::Hang) => return f.write_str("hangs"),
            Self::Broken(Breakage::Reset) => return f.write_str("resets connections"),
            Self::Broken(Breakage::Stall) => return f.write_str("stalls in mid-answer"),
            Self::Broken(Breakage::DropReply) => return f.write_str("drops its replies"),
            Self::Degraded(details) => details,
        };
        let effects = [
            details.slow.map(|slow| format!("is {slow} slower")),
            details
                .errors
                .map(|share| format!("answers {} to {share} of calls", details.error_status())),
            details
                .run
                .as_ref()
                .map(|_| "is broken by a command".to_owned()),
        ];
        f.write_str(
            &effects
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(" and "),
        )
    }
}
