//! Turns one file, in any of its formats, into documents.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::key;
use crate::profiles::Condition;
use crate::properties::Entry;
use crate::{ConfigError, Origin, manifest, properties_file, yaml};

const MAX_FILE_BYTES: usize = 1 << 20;

/// Entries that apply together, or not at all.
#[derive(Clone)]
pub(crate) struct Document {
    pub(crate) condition: Condition,
    pub(crate) entries: Vec<Entry>,
}

impl Document {
    pub(crate) fn new(entries: Vec<Entry>) -> Result<Self, ConfigError> {
        Ok(Self {
            condition: Condition::of(&entries)?,
            entries,
        })
    }
}

/// The text of a file of at most 1 MiB.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| ConfigError::new(path.display(), format!("cannot be read: {error}")))?;
    check_size(&path.display().to_string(), bytes.len())?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn check_size(name: &str, bytes: usize) -> Result<(), ConfigError> {
    if bytes > MAX_FILE_BYTES {
        return Err(ConfigError::new(name, "larger than 1 MiB"));
    }
    Ok(())
}

/// `format` ends in the extension that says how to read `text`. Anything unknown is YAML.
pub(crate) fn parse(name: &str, format: &str, text: &str) -> Result<Vec<Document>, ConfigError> {
    check_size(name, text.len())?;
    let mut documents = Vec::new();
    // As in a running application, variables win over files.
    let mut variables = Vec::new();
    for entries in entries_by_document(name, format, text)? {
        variables.extend(manifest::variables(&entries));
        match manifest::kind(&entries) {
            None => documents.push(Document::new(entries)?),
            Some("ConfigMap") => documents.extend(config_map(name, &entries)?),
            Some(_) => {}
        }
    }
    documents.push(Document::new(variables)?);
    Ok(documents)
}

fn entries_by_document(
    name: &str,
    format: &str,
    text: &str,
) -> Result<Vec<Vec<Entry>>, ConfigError> {
    let text = text.trim_start_matches('\u{feff}');
    if format.to_lowercase().ends_with(".properties") {
        properties_file::documents(name, text)
    } else {
        yaml::documents(name, text)
    }
}

fn config_map(name: &str, object: &[Entry]) -> Result<Vec<Document>, ConfigError> {
    let origin = Origin::File {
        name: name.into(),
        line: 1,
    };
    let platform = Entry::new(
        key::split("spring.main.cloud-platform"),
        "kubernetes",
        origin,
    );
    let (plain, files) = manifest::config_map(object);
    let mut documents = vec![Document::new(vec![platform])?];
    for file in files {
        for entries in entries_by_document(name, &file.name, &file.text)? {
            let mut document = Document::new(entries)?;
            if document.condition.expressions.is_empty() {
                document.condition.expressions.extend(file.profile.clone());
            }
            documents.push(document);
        }
    }
    documents.push(Document::new(plain)?);
    Ok(documents)
}
