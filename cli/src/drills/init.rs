//! `gmap drill --init`.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use crate::say;

/// As the template's first line names it.
const SCHEMA_FILE: &str = "scenario.schema.json";

/// Writes a first scenario, and the schema beside it. It never replaces a scenario.
pub(super) fn init(file: &Path) -> Result<()> {
    let name = file.display();
    File::create_new(file)
        .and_then(|mut new| new.write_all(gmap_drill::TEMPLATE.as_bytes()))
        .with_context(|| format!("cannot write a new {name}"))?;
    fs::write(
        file.with_file_name(SCHEMA_FILE),
        format!("{:#}\n", gmap_drill::schema()),
    )?;
    say!("Wrote {name}, and {SCHEMA_FILE} for your editor. Fill it in, and run: gmap drill {name}");
    Ok(())
}
