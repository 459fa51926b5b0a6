//! `${NAME:default}`, resolved only when a value is read: unset ones elsewhere do no harm.

use crate::{Properties, random};

const MAX_DEPTH: usize = 16;
const MAX_LOOKUPS: usize = 256;
const MAX_BYTES: usize = 1 << 20;

/// Gives the text of a name, if it has one.
type Lookup<'l> = &'l dyn Fn(&str) -> Option<String>;

pub(crate) fn resolve(text: &str, properties: &Properties) -> Result<String, String> {
    fill(text, &|name| properties.lookup(name).map(str::to_owned))
}

/// Fills the placeholders in `text`, or says why it cannot.
pub fn fill(text: &str, lookup: Lookup<'_>) -> Result<String, String> {
    expand(text, lookup, 0, &mut 0)
}

/// The name of a placeholder that can never match, because of a space before its colon.
pub(crate) fn padded_name(text: &str) -> Option<&str> {
    let (_, placeholder) = text.split_once("${")?;
    let (name, _) = placeholder.split_once([':', '}'])?;
    (name != name.trim()).then(|| name.trim())
}

fn expand(
    text: &str,
    lookup: Lookup<'_>,
    depth: usize,
    lookups: &mut usize,
) -> Result<String, String> {
    let mut result = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        let Some(end) = outside_braces(after, '}') else {
            break;
        };
        *lookups += 1;
        if depth >= MAX_DEPTH || *lookups > MAX_LOOKUPS || result.len() > MAX_BYTES {
            return Err(format!(
                "placeholders are circular, or go past {MAX_DEPTH} levels, \
                 {MAX_LOOKUPS} look-ups or 1 MiB"
            ));
        }
        let body = &after[..end];
        let (name, default) = match outside_braces(body, ':') {
            Some(colon) => (&body[..colon], Some(&body[colon + 1..])),
            None => (body, None),
        };
        let name = expand(name, lookup, depth + 1, lookups)?;
        let value = lookup(&name).or_else(|| random::value(&name));
        let value = value.as_deref().or(default);
        let value = value.ok_or_else(|| format!("${{{name}}} is not set and has no default"))?;
        result.push_str(before);
        result.push_str(&expand(value, lookup, depth + 1, lookups)?);
        rest = &after[end + 1..];
    }
    result.push_str(rest);
    Ok(result)
}

/// The position of the first `wanted` that is not inside a nested placeholder.
fn outside_braces(text: &str, wanted: char) -> Option<usize> {
    let mut depth = 0_usize;
    for (at, c) in text.char_indices() {
        match c {
            _ if c == wanted && depth == 0 => return Some(at),
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}
