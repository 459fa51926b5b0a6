//! The keys of a scenario file. Their comments are what editors show, through the JSON Schema.

use std::path::PathBuf;
use std::str::FromStr;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::fault::Fault;
use super::values::{Listen, Rate, Share, Time, short_or_long};

/// An outage under load, and what must hold in it.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[schemars(title = "GMAP scenario")]
pub(crate) struct Parts {
    /// How `gmap drill` starts your service. Leave it out if the service already runs.
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) service: Service,
    /// What your service calls, by name. The simulator calls them in this order.
    #[serde(deserialize_with = "dependencies")]
    pub(crate) dependencies: IndexMap<String, Dependency>,
    /// The requests to your service.
    pub(crate) load: Load,
    /// What happens, in order. The first phase should be healthy.
    pub(crate) phases: Vec<Phase>,
    /// What must hold.
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) expect: Vec<Expectation>,
    /// Your service as `gmap simulate` and `gmap tune` model it.
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) caller: Caller,
}

/// For a key with nothing under it, as when all its lines are commented out.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// A name alone is a stub.
fn dependencies<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<IndexMap<String, Dependency>, D::Error> {
    let written = IndexMap::<String, Option<Dependency>>::deserialize(deserializer)?;
    Ok(written
        .into_iter()
        .map(|(name, dependency)| (name, dependency.unwrap_or_default()))
        .collect())
}

impl Parts {
    /// How many the load sends, on average.
    pub(crate) fn requests(&self) -> f64 {
        let of_phase = |phase: &Phase| {
            phase.length.seconds() * phase.rate.unwrap_or(self.load.rate).per_second()
        };
        self.phases.iter().map(of_phase).sum()
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Service {
    /// A shell command, run in this file's folder.
    pub(crate) start: Option<String>,
    /// A shell command that stops what `start` leaves running, such as containers.
    pub(crate) stop: Option<String>,
    /// Variables for the commands. They may use ${NAME.url}, ${NAME.host} and ${NAME.port} of a
    /// dependency, and ${VARIABLE:default}.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, Value>")]
    pub(crate) env: IndexMap<String, String>,
    /// A URL that answers 2xx once the service is ready. Without it, its port must be open.
    pub(crate) ready: Option<String>,
    /// How long that may take; 30s unless set.
    pub(crate) ready_within: Option<Time>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub(crate) struct Dependency {
    /// The real one, as an http://, https:// or tcp:// URL. Leave it out for a stub.
    pub(crate) proxy: Option<String>,
    /// Where the drill listens in its place; a free port on loopback unless set.
    pub(crate) listen: Option<Listen>,
    /// A stub's answer.
    pub(crate) reply: Option<Reply>,
    /// Of a stub, and in the simulator.
    pub(crate) latency: Option<Latency>,
    /// Beyond this rate, calls queue. One that is given up still costs its turn.
    pub(crate) capacity: Option<Rate>,
    /// After an outage, the capacity climbs from a tenth to the whole in this time.
    pub(crate) warm_up: Option<Time>,
    /// The resilience4j instances that guard it; its own name unless set.
    pub(crate) instance: Option<String>,
}

impl Dependency {
    pub(crate) fn is_tcp(&self) -> bool {
        self.proxy
            .as_ref()
            .is_some_and(|url| url.starts_with("tcp:"))
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Reply {
    /// 200 unless set.
    pub(crate) status: Option<u16>,
    #[serde(default)]
    #[schemars(with = "IndexMap<String, Value>")]
    pub(crate) headers: IndexMap<String, String>,
    /// Text, or anything else to be sent as JSON; {} unless set.
    pub(crate) body: Option<Value>,
}

#[derive(Debug, Clone, Copy, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Latency {
    Fixed(Time),
    Spread(Spread),
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Spread {
    pub(crate) p50: Time,
    pub(crate) p99: Time,
}

impl Latency {
    pub(crate) fn spread(self) -> Spread {
        match self {
            Self::Fixed(time) => Spread {
                p50: time,
                p99: time,
            },
            Self::Spread(spread) => spread,
        }
    }
}

impl From<Spread> for Latency {
    fn from(spread: Spread) -> Self {
        Self::Spread(spread)
    }
}

impl FromStr for Latency {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self::Fixed)
    }
}

impl<'de> Deserialize<'de> for Latency {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        short_or_long::<_, _, Spread>(deserializer)
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Load {
    /// For all replicas together.
    pub(crate) rate: Rate,
    #[serde(default)]
    pub(crate) arrivals: Spacing,
    /// A URL. In it, the headers and the body, {n} and {uuid} differ for each request.
    pub(crate) get: Option<String>,
    pub(crate) post: Option<String>,
    pub(crate) put: Option<String>,
    pub(crate) patch: Option<String>,
    pub(crate) delete: Option<String>,
    #[serde(default)]
    #[schemars(with = "IndexMap<String, Value>")]
    pub(crate) headers: IndexMap<String, String>,
    /// Text, or anything else to be sent as JSON.
    pub(crate) body: Option<Value>,
    /// After this, a client gives up. Unless it is set, clients wait.
    pub(crate) timeout: Option<Time>,
}

impl Load {
    /// Each method that is given, with its URL.
    pub(crate) fn targets(&self) -> Vec<(&'static str, &str)> {
        let all = [
            ("GET", &self.get),
            ("POST", &self.post),
            ("PUT", &self.put),
            ("PATCH", &self.patch),
            ("DELETE", &self.delete),
        ];
        all.into_iter()
            .filter_map(|(method, url)| Some((method, url.as_deref()?)))
            .collect()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Spacing {
    /// At equal intervals, from time 0.
    #[default]
    Even,
    /// A Poisson process, by --seed.
    Random,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Phase {
    pub(crate) name: String,
    /// Its length.
    #[serde(rename = "for")]
    pub(crate) length: Time,
    /// In place of the load's rate.
    pub(crate) rate: Option<Rate>,
    /// What goes wrong, by dependency.
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) faults: IndexMap<String, Fault>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Expectation {
    /// A phase; the whole run unless set.
    pub(crate) during: Option<String>,
    /// The dependency that is meant; each one unless set.
    pub(crate) dependency: Option<String>,
    /// At least this share of requests gets an answer, whatever its status.
    pub(crate) answered: Option<Share>,
    /// At least this share gets a 2xx.
    pub(crate) succeeded: Option<Share>,
    /// The time for `answered` or `succeeded`.
    pub(crate) within: Option<Time>,
    /// The dependency gets at most this many calls for each request.
    pub(crate) calls_per_request: Option<f64>,
    /// This soon after the last fault, successes and calls are back to 90% of the first phase's.
    pub(crate) recovers_within: Option<Time>,
    /// At most this many dead connections are still held 5s after the run.
    pub(crate) leaked_connections: Option<u32>,
    /// At most this many POSTs or PATCHes arrive again with no Idempotency-Key.
    pub(crate) repeated_writes: Option<u32>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Caller {
    /// Anything that `gmap config` reads; this file's own resilience4j block unless set.
    pub(crate) settings: Option<PathBuf>,
    /// The profiles to activate.
    pub(crate) profile: Option<String>,
    /// Requests go round them in turn, and each has policies of its own; 1 unless set.
    pub(crate) replicas: Option<u32>,
    /// Requests at once in a replica, while the rest wait; no limit unless set.
    pub(crate) threads: Option<u32>,
    /// The HTTP client's own; from the settings unless set.
    pub(crate) read_timeout: Option<Time>,
    /// Whether a request whose call failed still succeeds.
    #[serde(default)]
    pub(crate) fallback: bool,
    #[serde(default)]
    pub(crate) library: Library,
}

/// Whose behaviour to predict, where the two differ.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Library {
    #[default]
    Resilience4j,
    Gmap,
}
