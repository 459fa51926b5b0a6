//! Finds settings in the YAML that deploys an application: ConfigMaps, and lists of variables.

use crate::key::{self, Segment};
use crate::properties::Entry;
use crate::{EXTENSIONS, Origin};

/// A file inside a ConfigMap.
pub(crate) struct Embedded {
    pub(crate) name: String,
    /// With blank lines before it, so that its lines have the numbers of the manifest's.
    pub(crate) text: String,
    /// The profile in a name such as `application-prod.yml`.
    pub(crate) profile: Option<String>,
}

/// The `kind` of a Kubernetes object. A Spring document has none.
pub(crate) fn kind(document: &[Entry]) -> Option<&str> {
    let top_level = |name: &str| {
        let is_named = |entry: &&Entry| matches!(&entry.path[..], [only] if only.written == name);
        document.iter().find(is_named)
    };
    top_level("apiVersion")?;
    Some(&top_level("kind")?.value)
}

/// A ConfigMap's `data`: its plain keys, and its Spring files in rising order of precedence.
pub(crate) fn config_map(document: &[Entry]) -> (Vec<Entry>, Vec<Embedded>) {
    let mut plain = Vec::new();
    let mut files = Vec::new();
    for entry in document {
        let [first, rest @ ..] = &entry.path[..] else {
            continue;
        };
        if first.written != "data" {
            continue;
        }
        match embedded(rest, entry) {
            Some(file) => files.push(file),
            None if rest.len() > 1 => {
                plain.push(Entry::new(
                    rest.to_vec(),
                    &entry.value,
                    entry.origin.clone(),
                ));
            }
            None => {}
        }
    }
    files.sort_by_key(|file| (file.profile.is_some(), file.name.ends_with(".properties")));
    (plain, files)
}

fn embedded(data_key: &[Segment], entry: &Entry) -> Option<Embedded> {
    let name = key::join(data_key);
    let (stem, extension) = name.rsplit_once('.')?;
    // A ConfigMap may also hold other programs' files.
    let is_springs = stem.starts_with("application") || entry.value.contains("resilience4j");
    let Origin::File { line, .. } = entry.origin else {
        return None;
    };
    (is_springs && EXTENSIONS.contains(&extension)).then(|| Embedded {
        text: "\n".repeat(line.saturating_sub(1)) + &entry.value,
        profile: stem.strip_prefix("application-").map(str::to_owned),
        name: name.clone(),
    })
}

/// The `RESILIENCE4J_…` variables that a ConfigMap, a pod, a Helm chart or a Compose file sets.
pub(crate) fn variables(document: &[Entry]) -> Vec<Entry> {
    let lists_variables = |step: &Segment| step.canonical.contains("env") || step.written == "data";
    let mut variables = Vec::new();
    for entry in document {
        let Some((last, parents)) = entry.path.split_last() else {
            continue;
        };
        if !parents.iter().any(lists_variables) {
            continue;
        }
        let assignment = if is_ours(&last.written) {
            Some((last.written.as_str(), entry.value.as_str()))
        } else if !is_ours(&entry.value) {
            None
        } else if last.written == "name" {
            let path = [parents, &[Segment::relaxed("value")]].concat();
            let value = document.iter().find(|other| other.path == path);
            value.map(|value| (entry.value.as_str(), value.value.as_str()))
        } else {
            entry.value.split_once('=')
        };
        if let Some((name, value)) = assignment {
            let shown_as = format!("{name} at {}", entry.origin);
            variables.push(Entry::variable(name, value, shown_as));
        }
    }
    variables
}

fn is_ours(variable: &str) -> bool {
    variable.starts_with("RESILIENCE4J_")
}
