//! Spring's ways to say where configuration is, as in `spring.config.import`.

use std::path::{Path, PathBuf};

/// The extensions of configuration files, in rising order of precedence.
pub const EXTENSIONS: [&str; 3] = ["yaml", "yml", "properties"];

/// One location, such as `optional:file:./config/`.
pub(crate) struct Location<'t> {
    pub(crate) is_optional: bool,
    /// Such as `classpath` or `configserver`; empty if it has none.
    pub(crate) scheme: &'t str,
    pub(crate) path: &'t str,
    /// The `.yaml` of `/etc/shop[.yaml]`, which says how to read a file with no extension.
    pub(crate) format: Option<&'t str>,
}

impl<'t> Location<'t> {
    pub(crate) fn parse(text: &'t str) -> Self {
        let required = text.strip_prefix("optional:");
        let text = required.unwrap_or(text);
        let (scheme, rest) = match text.split_once(':') {
            Some((scheme, rest)) if !scheme.contains(['/', '.']) => (scheme, rest),
            _ => ("", text),
        };
        let hinted = rest
            .strip_suffix(']')
            .and_then(|rest| rest.rsplit_once('['));
        Self {
            is_optional: required.is_some(),
            scheme,
            path: hinted.map_or(rest, |(path, _)| path),
            format: hinted.map(|(_, format)| format),
        }
    }

    /// Where it is on this machine, unless it is remote. `*/` stands for each folder there.
    pub(crate) fn paths(&self, importer: &Path, classpath: &Path) -> Option<Vec<PathBuf>> {
        let path = match self.scheme {
            "" => importer.join(self.path),
            "classpath" => classpath.join(self.path.trim_start_matches('/')),
            "file" | "configtree" => self.path.into(),
            _ => return None,
        };
        let Some((parent, rest)) = path.to_str().and_then(|path| path.split_once("*/")) else {
            return Some(vec![path]);
        };
        let folders = children(Path::new(parent))
            .into_iter()
            .filter(|path| path.is_dir());
        Some(folders.map(|folder| folder.join(rest)).collect())
    }

    /// Its name for a message, less any login or query.
    pub(crate) fn shown(&self) -> String {
        let place = self.path.split('?').next().unwrap_or_default();
        let place = place.rsplit('@').next().unwrap_or_default();
        match self.scheme {
            "" => place.to_owned(),
            scheme => format!("{scheme}:{place}"),
        }
    }
}

/// What a folder holds, by name. Kubernetes keeps its own copies under names that start with `..`.
pub(crate) fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let visible = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with(".."));
    let mut paths: Vec<_> = visible.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The files named `STEM.EXTENSION` in `folder`, in rising order of precedence.
pub(crate) fn files_named(folder: &Path, stem: &str) -> Vec<PathBuf> {
    let paths = EXTENSIONS.map(|extension| folder.join(format!("{stem}.{extension}")));
    paths.into_iter().filter(|path| path.is_file()).collect()
}
