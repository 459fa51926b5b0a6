//! An entry as a section sees it.

use crate::key::Segment;
use crate::properties::{Entry, Properties};

/// An entry at or below a section's path.
#[derive(Clone, Copy)]
pub(crate) struct Member<'b> {
    /// The entry's position among all entries.
    pub(crate) id: usize,
    pub(crate) entry: &'b Entry,
    /// How many segments of the entry's path the section's path covers.
    pub(crate) depth: usize,
}

impl<'b> Member<'b> {
    /// The members of the root section.
    pub(crate) fn all(properties: &'b Properties) -> Vec<Self> {
        let entries = properties.entries.iter().enumerate();
        entries
            .filter(|(_, entry)| !entry.hidden)
            .map(|(id, entry)| Self {
                id,
                entry,
                depth: 0,
            })
            .collect()
    }

    /// The same entry as a member of the section `steps` further down, if it lies there.
    pub(crate) fn descend(&self, steps: &[Segment]) -> Option<Self> {
        let depth = self.entry.walk(self.depth, steps)?;
        Some(Self { depth, ..*self })
    }

    /// The path below the section.
    pub(crate) fn rest(&self) -> &'b [Segment] {
        &self.entry.path[self.depth..]
    }

    /// The path below the section, up to a list index. The first segment is always a name.
    pub(crate) fn without_indexes(&self) -> &'b [Segment] {
        let rest = self.rest();
        let first_index = (1..rest.len()).find(|at| rest[*at].index().is_some());
        &rest[..first_index.unwrap_or(rest.len())]
    }
}
